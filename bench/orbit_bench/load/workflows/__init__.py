"""`orbit-workflow-load`: runs one shape of workflow, and checks what happened."""
