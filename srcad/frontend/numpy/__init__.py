"""NumPy's arrays: conversion, indexing and arithmetic."""
