def state_dict(self):
    return {"position": self.position, "level": self.level}


def load_state_dict(self, state):
    self.position, self.level = state["position"], state["level"]
