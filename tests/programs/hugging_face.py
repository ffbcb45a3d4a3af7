import torch
import transformers

config = transformers.GPT2Config(n_layer=1, n_embd=16, n_head=2, vocab_size=50, n_positions=8)
rows = [{"input_ids": torch.arange(8), "labels": torch.arange(8)}] * 48
arguments = transformers.TrainingArguments(
    "out",
    per_device_train_batch_size=2,
    gradient_accumulation_steps=3,
    num_train_epochs=1,
    use_cpu=True,
    save_strategy="no",
    report_to=[],
)
transformers.Trainer(transformers.GPT2LMHeadModel(config), arguments, train_dataset=rows).train()
