"""What the schemas and the tags of torch's simplest operators leave out."""

from stridewise.cuda.adapter.table.rows import give

give("_unsafe_view unsafe_split unsafe_split_with_sizes", is_metadata=True)
give("is_same_size is_set_to _has_same_storage_numel", is_metadata=True)
give("empty empty_strided empty_permuted empty_like", is_uninitialised=True)
give("new_empty new_empty_strided", is_uninitialised=True)
give("copy_ _to_copy cat stack fill_ zero_", is_cheap=True)
give("resize_ resize_as_", resizes=True)
give("_local_scalar_dense equal allclose is_nonzero", is_a_question=True)
give("_nested_tensor_from_mask_left_aligned", is_a_question=True)
# They change their lists in place, and torch has a meta kernel for only some of them.
_FUSED_OPTIMIZERS = "_fused_sgd_ _fused_adagrad_ _fused_adam_.tensor_lr _fused_adamw_.tensor_lr"
give(_FUSED_OPTIMIZERS, kernel=lambda _: None)
