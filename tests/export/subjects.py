"""A small picture task, classifiers for it that need no training, and a look inside written files."""

import keras
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter
from ai_edge_litert.tools import flatbuffer_utils
from keras import layers

SIDE = 16
LABELS = ['say "hi"', "back\\slash", "crème brûlée", "what??/ */ 1"]


def pictures(count, seed, channels=3):
    """Noisy stripes in one of four directions, as pixels."""
    random = np.random.default_rng(seed)
    y = random.integers(0, 4, count)
    rows, columns = np.mgrid[:SIDE, :SIDE]
    phases = np.stack([rows, columns, (rows + columns) * 0.7, (rows - columns) * 0.7])[y]
    waves = np.sin(1.3 * phases + random.uniform(0, 6.3, (count, 1, 1)))[..., None]
    x = 128 + waves * random.uniform(30, 80, (count, 1, 1, channels)) + random.normal(0, 15, waves.shape)
    return x.clip(0, 255).astype(np.uint8), y


TRAIN, VALIDATION = pictures(256, seed=0), pictures(200, seed=1)


def signed(x):
    return x.astype(np.float32) / 127.5 - 1


def classifier(body, x=TRAIN[0], y=TRAIN[1], activation="softmax"):
    """`body` with its random weights, under a Dense layer that ridge regression fits."""
    model = keras.Sequential([keras.Input(x.shape[1:]), *body, layers.GlobalAveragePooling2D()])
    features = np.asarray(model(x.astype(np.float32)), np.float64)
    mean = features.mean(0)
    covariance = np.cov(features.T)
    ridge = 0.1 * np.diag(covariance).mean() * np.eye(len(mean))
    kernel = 10 * np.linalg.solve(covariance + ridge, (features - mean).T @ np.eye(4)[y] / len(x))
    model.add(layers.Dense(4, activation, name="head"))
    model.layers[-1].set_weights([kernel, -mean @ kernel])
    return model


def convolutions(activation="relu"):
    keras.utils.set_random_seed(0)
    return [
        layers.Conv2D(16, 3, name="first"),
        layers.Activation(activation, name="bend"),
        layers.Conv2D(24, 3, 2, activation="relu", name="second"),
    ]


def pixel_classifier(activation="relu"):
    return classifier([layers.Rescaling(1 / 127.5, -1), *convolutions(activation)])


def run(path, x):
    """What LiteRT's own interpreter gives for a file with one input and one output, as stored."""
    interpreter = Interpreter(str(path))
    interpreter.allocate_tensors()
    (source,), (sink,) = interpreter.get_input_details(), interpreter.get_output_details()
    answers = []
    for example in x:
        interpreter.set_tensor(source["index"], example[None].astype(source["dtype"]))
        interpreter.invoke()
        answers.append(interpreter.get_tensor(sink["index"])[0])
    return np.array(answers)


def as_int8(pixels):
    return (pixels.astype(int) - 128).astype(np.int8)


def stored(path):
    return flatbuffer_utils.read_model(str(path))


def stored_ops(path):
    """The name and version of each op, in the order in which they run."""
    model = stored(path)
    names = {code: name for name, code in vars(schema.BuiltinOperator).items()}
    codes = [model.operatorCodes[op.opcodeIndex] for op in model.subgraphs[0].operators]
    return [(names[code.builtinCode], code.version) for code in codes]


def kinds(path):
    return [name for name, _ in stored_ops(path)]
