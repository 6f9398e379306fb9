"""Readers for three UCI tables under $SKINV_DATA; docs/tables.md names the files."""

import os
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.compose import ColumnTransformer, make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

Table = tuple[pd.DataFrame, np.ndarray, np.ndarray]

CATEGORIES = ["cp", "restecg", "slope", "thal", "hr", "weekday", "weathersit"]
HEART_COLUMNS = (
    "age sex cp trestbps chol fbs restecg thalach exang oldpeak slope ca thal num"
)


def data_home() -> Path:
    return Path(os.environ.get("SKINV_DATA", "~/skinv_data")).expanduser()


def heart() -> Table:
    hospitals = {
        name: pd.read_csv(
            data_home() / f"heart/processed.{name}.data",
            names=HEART_COLUMNS.split(),
            na_values="?",
        )
        for name in ("cleveland", "hungarian", "switzerland", "va")
    }
    frame = pd.concat(hospitals).replace({"chol": 0, "trestbps": 0}, np.nan)
    return (
        frame.drop(columns="num"),
        frame["num"].to_numpy() > 0,
        frame.index.get_level_values(0).to_numpy(),
    )


def bike() -> Table:
    frame = pd.read_csv(data_home() / "bike/hour.csv").sample(8000, random_state=0)
    features = "holiday workingday temp atemp hum windspeed hr weekday weathersit"
    groups = (2011 + frame["yr"]).astype(str) + "-" + frame["season"].astype(str)
    return frame[features.split()], frame["cnt"].to_numpy(float), groups.to_numpy()


def parkinsons() -> Table:
    frame = pd.read_csv(data_home() / "parkinsons/parkinsons_updrs.data")
    X = frame.drop(columns=["subject#", "motor_UPDRS", "total_UPDRS"])
    return X, frame["total_UPDRS"].to_numpy(), frame["subject#"].to_numpy()


def preprocessor(X: pd.DataFrame) -> ColumnTransformer:
    categories = [name for name in X if name in CATEGORIES]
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
