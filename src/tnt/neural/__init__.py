"""The parts of a saved model that need torch. They are imported only for a model that has one."""
