"""Operations that combine several subpackages: import, prediction, project status and diagnostics."""
