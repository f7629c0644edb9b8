"""A tight-binding model fitted to electronic bands: Hermitian eigenvalues at each wave vector."""

import numpy as np

GROUP = "loop"
ARGNUMS = (0, 1)


def fn(onsite, hopping, neighbours, path, reference):
    misfit = 0.0
    for k, bands in zip(path, reference):
        bloch = np.einsum("r,rij->ij", np.exp(2j * np.pi * (neighbours @ k)), hopping)
        energies = np.linalg.eigvalsh(np.diag(onsite) + bloch + bloch.conj().T)
        misfit += np.sum(np.exp(-np.abs(bands) / 4) * (energies - bands) ** 2)
    return misfit / len(path)


def make_args(rng: np.random.Generator, scale: float = 1) -> tuple:
    points, orbitals = max(2, round(300 * scale)), 10
    neighbours = np.indices((3, 3, 3)).reshape(3, -1).T[14:] - 1.0
    model = rng.normal(0, 2, orbitals), rng.normal(0, 0.15, (13, orbitals, orbitals))
    bands = np.sort(rng.normal(0, 3, (points, orbitals)), axis=1)
    return *model, neighbours, rng.uniform(-0.5, 0.5, (points, 3)), bands


def jax_twin():
    import jax.numpy as jnp

    def twin(onsite, hopping, neighbours, path, reference):
        phase, back = 2 * np.pi * path @ neighbours.T, hopping.mT
        real = jnp.tensordot(jnp.cos(phase), hopping + back, 1) + jnp.diag(onsite)
        imag = jnp.tensordot(jnp.sin(phase), hopping - back, 1)
        energies = jnp.linalg.eigvalsh(real + 1j * imag, symmetrize_input=False)
        return jnp.sum(jnp.exp(-jnp.abs(reference) / 4) * (energies - reference) ** 2) / len(path)

    return twin
