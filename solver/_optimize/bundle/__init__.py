"""The bundle method: cutting planes, their inner problem, and where to cut next."""
