"""An embedding service. The model loads once, and the workers share its weights:

gunicorn --chdir examples --preload -w 2 -k uvicorn_worker.UvicornWorker service:app
"""

from embedder import batcher, to_request, to_vector
from fastapi import FastAPI, HTTPException

import corten

app = FastAPI()


@app.get("/embed")
async def embed(text: str) -> list[float]:
    try:
        outputs = await batcher.run_async(to_request(text), timeout=10)
    except corten.InputError as error:
        raise HTTPException(400, str(error)) from error
    except (corten.Overloaded, corten.RunTimeout, corten.Closed) as error:
        raise HTTPException(503, str(error)) from error
    return to_vector(outputs).tolist()
