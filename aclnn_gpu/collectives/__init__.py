"""HCCL's communicators and collectives, carried by Gloo or NCCL. Neither is imported until it is needed."""
