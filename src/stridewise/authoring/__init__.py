"""For the authors of exercises: skeletons, proofs, transcripts and mutants."""
