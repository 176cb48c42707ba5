"""Joins planned batches and their graphs to `Trainer`."""

import logging
from typing import Any

from torch import Tensor, nn
from torch.utils.data import DataLoader

from ..pushing import PushingTrainer
from . import cuda
from .graphs import RehearsalError, StepGraphs, Tensors
from .obstacles import ModelWatch, find_obstacle, has_task_head
from .planning import PlanningCollator

logger = logging.getLogger(__name__)


class ReplayingTrainer(PushingTrainer):
    """Replays Trainer's own `training_step` from CUDA graphs. Clipping and the optimizer stay outside them.

    Attributes:
        step_metrics: Tensors that `compute_loss` has stored for the last micro-batch. A replay runs no Python, but it
            does renew these.
        replayed_steps: The number of micro-batches that a graph has taken in the last call of `train`.
    """

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.step_metrics: Tensors = {}
        self.replayed_steps = 0
        self._uses_plans = False
        self._graphs: StepGraphs | None = None
        self._watch: ModelWatch | None = None
        self._flops_per_token: int | None = None

    def train(self, *args: Any, **kwargs: Any) -> Any:
        self.replayed_steps = 0
        try:
            return super().train(*args, **kwargs)
        finally:
            self._end_replay()

    def get_train_dataloader(self) -> DataLoader:
        """Return the data loader. If `train` calls this and can replay, the batches come with their plans."""
        if not self.is_in_train:
            return super().get_train_dataloader()
        self._end_replay()  # Under `auto_find_batch_size`, training may start several times.
        self._uses_plans = self._can_replay()
        if not self._uses_plans:
            return super().get_train_dataloader()

        collator: Any = self.data_collator  # type: ignore[has-type]
        self.data_collator = PlanningCollator(collator, self.model)
        try:
            return super().get_train_dataloader()
        finally:
            self.data_collator = collator

    def training_step(self, model: nn.Module, inputs: dict[str, Any], num_items_in_batch: Any = None) -> Tensor:
        if self._uses_plans:
            self._follow_model()
        if self._uses_plans and "plan" in inputs:
            try:
                return self._planned_step(model, inputs, num_items_in_batch)
            except RehearsalError as error:
                self._end_replay()
                logger.warning(f"Training goes on without CUDA graphs, which is slower: {error}")
        return super().training_step(model, inputs, num_items_in_batch)

    def flat_gradient(self) -> Tensor | None:
        buffer = None if self._graphs is None else self._graphs.gradients
        return buffer.flat if buffer is not None and buffer.is_attached() else None

    def floating_point_ops(self, inputs: dict[str, Any]) -> int:
        """Estimate as Trainer does, but count the parameters only once."""
        if not self._uses_plans or "plan" not in inputs:
            return super().floating_point_ops(inputs)
        tokens = inputs["input_ids"].numel()
        if self._flops_per_token is None:
            self._flops_per_token = super().floating_point_ops(inputs) // tokens
        return self._flops_per_token * tokens

    def _can_replay(self) -> bool:
        is_wanted = getattr(self.args, "cuda_graphs", None)  # The stock arguments lack this setting.
        if is_wanted is False or not cuda.has_graphs(self.args.device):
            return False
        obstacle = find_obstacle(self)
        if obstacle is None:
            return True
        if is_wanted:
            raise ValueError(f"--cuda_graphs cannot be used, because {obstacle}. Leave it out.")
        if has_task_head(self.model):
            logger.info(f"Training without CUDA graphs, because {obstacle}.")
        return False

    def _follow_model(self) -> None:
        """Set replay up at the first step, when optimizers and callbacks have had their turn. End it on a change."""
        if self._watch is None:
            self._uses_plans = self._can_replay()
            self._watch = ModelWatch(self.model)
            trained = [parameter for parameter in self._watch.parameters if parameter.requires_grad]
            self._graphs = StepGraphs(trained, may_overflow=self.accelerator.scaler is not None)
        elif self._watch.has_changed():
            if self._graphs is not None:
                logger.info("Training goes on without CUDA graphs, because the model's settings have changed.")
            self._graphs = None
            self._uses_plans = find_obstacle(self) is None

    def _planned_step(self, model: nn.Module, inputs: dict[str, Any], num_items_in_batch: Tensor | None) -> Tensor:
        plan = inputs["plan"]
        eager_step = super().training_step
        if self._graphs is None:
            return eager_step(model, {"plan": plan, "labels": inputs["labels"]}, num_items_in_batch)

        def step(tensors: Tensors) -> Tensors:
            batch = {"plan": plan.with_tensors(tensors), "labels": tensors["labels"]}
            loss = eager_step(model, batch, tensors.get("num_items_in_batch"))
            return {**self.step_metrics, "loss": loss}

        tensors = {**plan.tensors(), "labels": inputs["labels"]}
        if num_items_in_batch is not None:
            tensors["num_items_in_batch"] = num_items_in_batch

        self._enter_training_mode(model)
        earlier_replays = self._graphs.replays
        # An epoch's last update may have fewer micro-batches, and Trainer divides the loss by their number.
        outputs = self._graphs.run(step, tensors, constants=self.current_gradient_accumulation_steps)
        self.replayed_steps += self._graphs.replays - earlier_replays

        loss = outputs.pop("loss")
        self.step_metrics = outputs
        return loss

    def _enter_training_mode(self, model: nn.Module) -> None:
        """Do as the eager step does, but without visiting every module when none needs it."""
        assert self._watch is not None
        if not all(module.training for module in self._watch.modules):
            model.train()
        if callable(getattr(self.optimizer, "train", None)):
            self.optimizer.train()

    def _end_replay(self) -> None:
        self._uses_plans = False
        self._graphs = None
        self._watch = None
        self._flops_per_token = None
