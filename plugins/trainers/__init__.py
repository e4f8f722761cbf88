"""Trainers: when and where steps are collected."""
