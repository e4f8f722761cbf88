import mlflow, numpy as np

mlflow.set_tracking_uri("sqlite:///runs/mlflow.db")
model = mlflow.pyfunc.load_model("models:/balancer/1")
action = model.predict({"observation": np.zeros((1, 4), np.float32)})["action"]
