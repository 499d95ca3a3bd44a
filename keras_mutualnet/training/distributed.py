"""Keras's own `fit`, made to work across machines too, and to trace its step once."""

import itertools
from collections.abc import Callable
from typing import Any

import keras
import tensorflow as tf
from keras import tree

unconverted = tf.autograph.experimental.do_not_convert
"""`strategy.run` would otherwise rewrite the function with AutoGraph."""


class DistributedModel(keras.Model):
    """Drives `train_step` and `test_step` through `strategy.run` under `MultiWorkerMirroredStrategy`.

    There, Keras 3.16 fails twice: it cannot reduce a batch to build with, nor reduce scalar logs.
    On one device it would trace and optimise the step all over again for a shorter last batch.
    The loop, and with it every callback, stays Keras's.
    """

    def make_train_function(self, force: bool = False) -> None:
        is_plain = not (self.run_eagerly or self.jit_compile) and self.steps_per_execution == 1
        if not (self._spans_workers() or (is_plain and self._distribute_strategy is None)):
            super().make_train_function(force)
        elif force or self.train_function is None:
            self.train_function: Any = self._on_every_replica(self.train_step)

    def make_test_function(self, force: bool = False) -> None:
        if not self._spans_workers():
            super().make_test_function(force)
        elif force or self.test_function is None:
            self.test_function: Any = self._on_every_replica(self.test_step)

    def _maybe_symbolic_build(self, iterator: Any = None, data_batch: Any = None) -> None:
        if iterator is not None and self.distribute_strategy.num_replicas_in_sync > 1:
            # One replica's share: Keras averages them all, which also fails for shares of unequal size.
            _, _, batches = next(iter(iterator))
            iterator, data_batch = None, self._first_replica(next(batches))
        super()._maybe_symbolic_build(iterator=iterator, data_batch=data_batch)

    def _spans_workers(self) -> bool:
        return isinstance(self.distribute_strategy, tf.distribute.MultiWorkerMirroredStrategy)

    def _first_replica(self, values: Any) -> Any:
        local = self.distribute_strategy.experimental_local_results
        return tree.map_structure(lambda value: None if value is None else local(value)[0], values)

    def _on_every_replica(self, step: Callable[[Any], Any]) -> Callable[[Any], Any]:
        @tf.function(reduce_retracing=True, autograph=False)
        def run(batch: Any) -> Any:
            return self._first_replica(self.distribute_strategy.run(unconverted(step), (batch,)))

        def run_next(batches: Any) -> Any:
            logs = None
            for batch in itertools.islice(batches, self.steps_per_execution):
                batch = tree.map_structure(_without_optional, batch)
                if isinstance(batches, tf.data.Iterator) and not run.experimental_get_tracing_count():
                    run.get_concrete_function(tf.nest.map_structure(_loosened, batches.element_spec, batch))
                logs = run(batch)
            if logs is None:
                raise StopIteration
            return logs

        return run_next


def _without_optional(value: Any) -> Any:
    """Keras's adapters wrap an input that is None."""
    return None if isinstance(value, tf.experimental.Optional) else value


def _loosened(spec: Any, value: Any) -> Any:
    """The value's shape, for any batch size that the dataset allows."""
    if isinstance(spec, tf.TensorSpec) and spec.shape.rank:
        return tf.TensorSpec([spec.shape[0], *value.shape[1:]], spec.dtype)
    return value
