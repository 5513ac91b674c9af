"""`torch.distributed` for one rank of many, in one process and with no network."""
