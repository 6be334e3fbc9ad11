"""Reflexion: tries, learns a lesson from each failure, and tries again"""
