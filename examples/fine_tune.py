"""Fine-tune the last block of a pretrained text model, under a penalty.

It needs the extra skinv[pretrained], and downloads a model of 90 MB. The notes are
synthetic. Each mentions a fever, and the task is to tell whether the patient has one.
"""

import numpy as np

from skinv import InvariantNetClassifier
from skinv.pretrained import TextEncoder

rng = np.random.default_rng(0)
y, ward = rng.integers(2, size=600), np.arange(600) % 3
openings = ["Seen at the clinic", "Admitted overnight", "Called from home"]
others = [
    "cough",
    "rash",
    "nausea",
    "headache",
    "dizziness",
    "fatigue",
    "pain",
    "swelling",
]
notes = []
for label, place in zip(y, ward, strict=True):
    first, second = rng.choice(others, 2, replace=False)
    has, lacks = ("fever", first) if label else (first, "fever")
    notes.append(f"{openings[place]} with {second} and {has}, but no {lacks}.")
old, new = ward < 2, ward == 2

encoder = TextEncoder()
tokens = encoder.preprocess(notes)
model = InvariantNetClassifier(
    encoder.backbone(n_blocks=1),
    "vrex",
    penalty_weight=1.0,
    # The defaults suit a small network that starts from nothing. Here, small steps and
    # no L2 keep what the model has learnt, and small batches bound the memory.
    learning_rate=1e-3,
    l2_weight=0,
    batch_size=32,
    max_epochs=6,
    random_state=0,
)
model.fit(tokens[old], y[old], ward[old])
print(f"At the new ward: {model.score(tokens[new], y[new]):.0%}")
