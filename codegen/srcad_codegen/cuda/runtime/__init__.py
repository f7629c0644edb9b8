"""Text for generated modules. It imports CuPy, so srcad pastes these files and never loads them."""
