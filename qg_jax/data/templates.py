"""`data.split=templates`: model-written sentence frames, filled with invented names.

Dev and test use the training frames with other names. They show that the pipeline learns to
pick a question form and to copy; their scores say nothing about real text.
"""

import random

from qg_jax.readers.row import Passage, Row

_SIZES = {"train": 1200, "dev": 48, "test": 48}
_SYLLABLES = "bar del fen gor hal ith jor kel lum mar nor pel quin ros sten tav ul ver wyn zar"
_FILLERS = {
    "building": "bridge library lighthouse mill theatre tower school harbour museum chapel",
    "goods": "apples candles carpets clocks lanterns maps nets saddles violins wool",
    "craft": "astronomy botany chemistry geometry law medicine music painting",
    "animals": "bears eagles foxes herons otters owls seals wolves",
    "material": "brick bronze granite iron marble oak sandstone steel",
    "count": "three four five six seven eight nine twelve twenty forty",
    "disaster": "fire flood storm landslide",
    "month": "January March April June August October November December",
}
# A sentence, then the question for each slot that can be its answer.
_FRAMES = {
    "{person} built the {building} of {town} in {year}.": {
        "person": "Who built the {building} of {town}?",
        "year": "When did {person} build the {building}?",
        "building": "What did {person} build in {year}?",
    },
    "In {year}, {person} sold {count} {goods} at the market in {town}.": {
        "person": "Who sold {goods} in {town}?",
        "count": "How many {goods} did {person} sell?",
        "town": "Where did {person} sell {goods}?",
    },
    "{person} studied {craft} in {town} for {count} years.": {
        "craft": "What did {person} study?",
        "town": "Where did {person} study {craft}?",
        "count": "For how many years did {person} study {craft}?",
    },
    "The {building} of {town} is made of {material}.": {
        "material": "What is the {building} of {town} made of?",
        "town": "Which town has a {building} made of {material}?",
    },
    "A {disaster} destroyed the old {building} of {town} in {month} {year}.": {
        "disaster": "What destroyed the old {building} of {town}?",
        "month": "In which month was the {building} destroyed?",
        "year": "In what year was the {building} of {town} destroyed?",
    },
    "{person}, who was born in {town}, wrote {count} books about {animals}.": {
        "town": "Where was {person} born?",
        "count": "How many books did {person} write?",
        "animals": "What did {person} write books about?",
    },
    "Every {month}, {animals} return to the lakes near {town}.": {
        "month": "When do {animals} return to the lakes?",
        "animals": "Which animals return to the lakes near {town}?",
    },
    "The people of {town} elected {person} as their mayor in {year}.": {
        "person": "Who was elected mayor of {town}?",
        "year": "When was {person} elected mayor?",
    },
    "Although it is small, {town} is famous for its {goods}.": {
        "goods": "What is {town} famous for?",
        "town": "Which town is famous for its {goods}?",
    },
    "After the {disaster} of {year}, {person} moved to {town} to teach {craft}.": {
        "town": "Where did {person} move after the {disaster}?",
        "craft": "What did {person} teach in {town}?",
        "person": "Who moved to {town} to teach {craft}?",
    },
}


def rows(part: str) -> list[Row]:
    # Only `random()` is promised to give the same numbers in every Python.
    draw = random.Random(f"demo {part}").random

    def pick(choices: list[str]) -> str:
        return choices[int(draw() * len(choices))]

    def name() -> str:
        return "".join(pick(_SYLLABLES.split()) for _ in range(3)).capitalize()

    made = []
    for n in range(1, _SIZES[part] + 1):
        slots = {slot: pick(words.split()) for slot, words in _FILLERS.items()}
        slots |= {"person": f"{name()} {name()}", "town": name()}
        slots["year"] = str(1850 + int(draw() * 150))
        frame = pick(list(_FRAMES))
        asked = pick(list(_FRAMES[frame]))
        start = len(frame[: frame.index(f"{{{asked}}}")].format(**slots))
        question = _FRAMES[frame][asked].format(**slots)
        answer = (start, start + len(slots[asked]))
        made.append(Row(f"{part}-{n}", Passage(frame.format(**slots)), answer, question))
    return made
