"""A web service that follows a model's promotions and rollbacks.

NBAYES_MODEL=m uvicorn --app-dir examples service:app
curl localhost:8000/predict --json '{"rows": ["I was charged twice"]}'
"""

import os

from fastapi import Body, FastAPI, HTTPException

import nbayes

app = FastAPI()
model = nbayes.load(os.environ["NBAYES_MODEL"], follow=True)


@app.post("/predict")
def predict(rows: list[str] | list[dict] = Body(embed=True), top: int = 1) -> dict:  # noqa: B008
    snapshot = model.current()  # one version for the whole response
    try:
        return {"version": snapshot.version, "predictions": snapshot.predict(rows, top=top)}
    except nbayes.NBayesError as error:
        raise HTTPException(422, str(error)) from None
