"""Keras's own `fit`, made to work across machines too."""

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
    The loop, and with it every callback, stays Keras's.
    """

    def make_train_function(self, force: bool = False) -> None:
        if not self._spans_workers():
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
            logs = [run(batch) for _, batch in zip(range(self.steps_per_execution), batches, strict=False)]
            if not logs:
                raise StopIteration
            return logs[-1]

        return run_next
