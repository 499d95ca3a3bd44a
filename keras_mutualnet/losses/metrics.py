"""A metric object has state, so each peer and each row needs its own."""

import keras


def copy_metric(metric: keras.Metric) -> keras.Metric:
    if type(metric) is keras.metrics.MeanMetricWrapper:  # Its config loses a function that is not registered.
        return keras.metrics.MeanMetricWrapper(metric._fn, name=metric.name, **metric._fn_kwargs)
    return type(metric).from_config(metric.get_config())
