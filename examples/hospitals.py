"""A data frame from four hospitals: how do they differ, and does a penalty help?

The patients are simulated. The hospitals differ in whom they see and what they measure,
but no feature is a shortcut, so there is nothing for a penalty to remove.
"""

import numpy as np
import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from skinv import InvariantMLPClassifier
from skinv.inspection import compare_penalties, describe_shift

rng = np.random.default_rng(0)
hospital = pd.Series(rng.choice(["north", "east", "south", "west"], 800))
age = rng.normal(55 + 10 * (hospital == "south"), 8)
cholesterol = rng.normal(240, 40, 800)
pain = rng.choice(["none", "typical", "atypical"], 800)
risk = (age - 58) / 6 + (cholesterol - 240) / 60 + (pain == "typical")
disease = risk + rng.logistic(size=800) > 0
patients = pd.DataFrame({"age": age, "cholesterol": cholesterol, "pain": pain})
patients.loc[hospital == "west", "cholesterol"] = np.nan

print(describe_shift(patients, disease, hospital), end="\n\n")

model = make_pipeline(
    make_column_transformer(
        (OneHotEncoder(), ["pain"]),
        remainder=make_pipeline(SimpleImputer(), StandardScaler()),
    ),
    InvariantMLPClassifier(hidden_layer_sizes=(16,), max_epochs=100),
)
print(compare_penalties(model, patients, disease, hospital, penalties=["irm", "vrex"]))
