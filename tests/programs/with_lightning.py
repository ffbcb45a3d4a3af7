import lightning
import planted


class Module(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.model = planted.Model()

    def training_step(self, batch):
        return self.model(batch).square().mean()

    def configure_optimizers(self):
        return planted.Optimizer(self.parameters())


quiet = dict.fromkeys(("logger", "enable_checkpointing", "enable_progress_bar"), False)
lightning.Trainer(max_epochs=1, accelerator="cpu", **quiet).fit(Module(), planted.loader(10))
