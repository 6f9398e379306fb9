"""Readers for the three UCI tables of benchmarks.held_out_sites, in $SKINV_DATA."""

import numpy as np
import pandas as pd
from sklearn.compose import ColumnTransformer, make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from skinv.datasets import fetch_heart_disease
from skinv.datasets._home import get_data_home

Table = tuple[pd.DataFrame, np.ndarray, np.ndarray]


def heart() -> Table:
    data = fetch_heart_disease()
    return data.X, data.y.to_numpy(), data.groups.to_numpy()


def bike() -> Table:
    frame = pd.read_csv(get_data_home() / "bike/hour.csv").sample(8000, random_state=0)
    features = "holiday workingday temp atemp hum windspeed hr weekday weathersit"
    frame = frame.astype(dict.fromkeys(["hr", "weekday", "weathersit"], "category"))
    groups = (2011 + frame["yr"]).astype(str) + "-" + frame["season"].astype(str)
    return frame[features.split()], frame["cnt"].to_numpy(float), groups.to_numpy()


def parkinsons() -> Table:
    frame = pd.read_csv(get_data_home() / "parkinsons/parkinsons_updrs.data")
    X = frame.drop(columns=["subject#", "motor_UPDRS", "total_UPDRS"])
    return X, frame["total_UPDRS"].to_numpy(), frame["subject#"].to_numpy()


def preprocessor(X: pd.DataFrame) -> ColumnTransformer:
    categories = list(X.select_dtypes("category"))
    return make_column_transformer(
        (
            make_pipeline(
                SimpleImputer(strategy="most_frequent"),
                OneHotEncoder(handle_unknown="ignore", sparse_output=False),
            ),
            categories,
        ),
        remainder=make_pipeline(SimpleImputer(strategy="median"), StandardScaler()),
    )
