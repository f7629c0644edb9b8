# Only the author needs srcad. The generated module is committed and shipped.
SRCAD ?= srcad
COMPILE = $(SRCAD) compile decayfit/model.py:misfit --wrt terms -o decayfit/_misfit_grad.py

decayfit/_misfit_grad.py: decayfit/model.py
	$(COMPILE)

# For CI or a pre-commit hook: fails if the committed module is stale.
.PHONY: check
check:
	$(COMPILE) --check
