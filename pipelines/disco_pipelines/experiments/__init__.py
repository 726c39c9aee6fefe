"""The experiments that ship with disco-nets. `params.yaml` names each by its import path."""
