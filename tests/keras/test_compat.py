"""Each private name of Keras that we use is still there, and still does its job."""

import keras

from chaincrf.keras import compat


def test_an_attached_mask_reaches_the_next_layer():
    x, mask = keras.ops.convert_to_tensor([[[1.0], [9.0]]]), keras.ops.array([[True, False]])
    compat.attach_mask(x, mask)
    assert compat.attached_mask(x) is mask
    assert float(keras.layers.GlobalAveragePooling1D()(x)[0, 0]) == 1


def test_a_layer_inside_a_layer_is_found():
    inner = keras.layers.Dense(1)
    assert inner in compat.all_layers(keras.Sequential([keras.layers.TimeDistributed(inner)]))


def test_a_tensor_is_followed_back_to_a_nested_model():
    x = keras.layers.Dense(1)(keras.Input((1,)))
    assert not compat.follows_a_model(x)
    assert compat.follows_a_model(keras.layers.ReLU()(keras.Sequential([keras.layers.ReLU()])(x)))


def test_a_metric_has_a_direction():
    metric = keras.metrics.Accuracy()
    before = dict(vars(metric))
    compat.set_direction(metric, "down")
    assert vars(metric).keys() == before.keys()
    assert [value for name, value in vars(metric).items() if value is not before[name]] == ["down"]
