"""Fixed-size pooling that stands for global pooling at the size the model was built for."""

from keras import layers

from .structure import Graph

_GLOBAL = {
    layers.AveragePooling1D: layers.GlobalAveragePooling1D,
    layers.AveragePooling2D: layers.GlobalAveragePooling2D,
    layers.MaxPooling1D: layers.GlobalMaxPooling1D,
    layers.MaxPooling2D: layers.GlobalMaxPooling2D,
}


def globalize_pooling(graph: Graph) -> Graph:
    """Returns an equal graph in which pooling over a whole map works for maps of any size."""
    swap = {}
    for call in graph.calls:
        pool = call.operation
        if (
            type(pool) in _GLOBAL
            and pool.data_format == "channels_last"
            and tuple(pool.pool_size) == call.inputs[0].shape[1:-1]
            and set(call.outputs[0].shape[1:-1]) == {1}
        ):
            swap[call] = _GLOBAL[type(pool)](keepdims=True, dtype=pool.dtype_policy, name=call.name)
    return graph.rewrite(swap)
