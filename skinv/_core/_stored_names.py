"""The stable names by which saved files know skinv's classes.

A class's stable name is its own name, without a leading underscore. It is listed under
the package whose import defines it. To move a class to another package, move its name.
To rename one, change its name here and add the old one to `OLD_NAMES`.
"""

# What a .skops file may name. These classes hold numbers and text, check the arrays
# that they index with, and call nothing that a file chooses.
_SAFE = {
    "skinv._auto": """
        AutoClassifier AutoRegressor AutoSurvival Extrapolator GaussianImputer
        HeldOutScores KnownSites SiteCodes
    """,
    "skinv._core._stand_ins": "StoredValue",
    "skinv._erasure": "Alignment Erasure Projection",
    "skinv._neural": "InvariantMLPClassifier InvariantMLPRegressor",
    "skinv._outcomes": """
        Binary Continuous Counts DiscreteTimeSurvival Estimates HeavyTailed Median
        Multiclass Positive Survival Transformed
    """,
    "skinv.adaptation": """
        Adaptation AdaptedClassifier AdaptedRate AdaptedRegressor AdaptedSurvival
        LocalCorrection Recalibration
    """,
    "skinv.ensemble": """
        AnchorBoostingClassifier AnchorBoostingRegressor BoostingRate FoldMean
        ForestClassifier ForestRate ForestRegressor HazardModel HuberizedTarget
        LinearRate LogTarget NetworkClassifier NetworkRegressor ShiftAugmentation
    """,
    "skinv.inspection": """
        SimplifiedClassifier SimplifiedRate SimplifiedRegressor SimplifiedSurvival
        Terms
    """,
    "skinv.linear_model": "AnchorClassifier AnchorRegressor TemperedClassifier",
    "skinv.metrics": "Conformal Difficulty ErrorSummary",
    "skinv.model_selection": """
        ForwardEnvironmentSplit HoldOutEnvironment WithinEnvironmentKFold
    """,
    "skinv.penalties": """
        CLOvE CORAL DANN EQRM ERM Fishr GroupDRO IBIRM IRM LEIR MMD VREx
    """,
    "skinv.preprocessing": """
        CategoryCoder Column DateCoder FeatureEncoder LinearSpline NumberCoder
        TableEncoder TextCoder UndoSoftClip
    """,
    "skinv.shift": "ReferenceProfile Shortcut",
    "skinv.shortcuts": """
        SelfTrained ShortcutBalancedClassifier ShortcutEraser ShortcutReport
        SiteAssociation StableCalibration
    """,
}
# What only a pickle may hold: rows, torch modules, scorers and figures.
_PICKLED_ONLY = {
    "skinv._auto": "Check",
    "skinv._core._sites": "Sites",
    "skinv._neural": "InvariantNetClassifier InvariantNetRegressor",
    "skinv._outcomes": "MultiOutput",
    "skinv.inspection": """
        EnvironmentReport EnvironmentScoresDisplay ExpectedLabelsDisplay Explanation
        PenaltyComparison RepresentationDisplay TrainingCurveDisplay
    """,
    "skinv.metrics": """
        DevianceScorer EnvironmentScorer ExtrapolationScorer HeldOutPredictions
        HorizonScorer InvarianceScorer TransferScorer
    """,
    "skinv.model_selection": "EnvironmentSearchCV",
    "skinv.pretrained": "ImageBackbone ImageEncoder TextBackbone TextEncoder",
    "skinv.shift": "ShiftDescription",
    "skinv.validation": """
        DecisionCurveDisplay EnvironmentCalibrationDisplay ForestDisplay
        HeldOutResults IncidenceDisplay ModelComparisonDisplay
        PooledCalibrationDisplay Validation
    """,
}

# What earlier formats called a class, and its stable name. No old name is used again.
OLD_NAMES = {
    "Calibration": "StableCalibration",
    "Categories": "CategoryCoder",
    "Correction": "LocalCorrection",
    "Course": "DiscreteTimeSurvival",
    "Dates": "DateCoder",
    "Evidence": "HeldOutResults",
    "Features": "FeatureEncoder",
    "Filler": "GaussianImputer",
    "Hazards": "HazardModel",
    "Line": "Extrapolator",
    "Numbers": "NumberCoder",
    "Ramps": "LinearSpline",
    "Retrained": "SelfTrained",
    "Shift": "Recalibration",
    "Shifted": "ShiftAugmentation",
    "SiteLink": "SiteAssociation",
    "StandIn": "StoredValue",
    "Straighten": "UndoSoftClip",
    "TamedTarget": "HuberizedTarget",
    "Text": "TextCoder",
    "Usual": "ReferenceProfile",
}
# Classes that only older pickles hold. Each opens as a plain namespace of attributes,
# which the migration of the object that holds it replaces.
RETIRED = {"HeldOutErrors"}

SAFE_NAMES = {name for names in _SAFE.values() for name in names.split()}
PACKAGES = {
    name: package
    for package, names in [*_SAFE.items(), *_PICKLED_ONLY.items()]
    for name in names.split()
}
