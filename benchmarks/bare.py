"""The yardstick for reads: a FastAPI route that does nothing but return a file's bytes.

Run as `python -m benchmarks.bare PORT FILE`.
"""

import sys
from pathlib import Path

import uvicorn
from fastapi import FastAPI, Response


def main():
    port, body = int(sys.argv[1]), Path(sys.argv[2]).read_bytes()
    app = FastAPI()

    @app.get("/v1/instances/{instance_id}/devices")
    async def devices(instance_id: str):
        return Response(body, media_type="application/json")

    uvicorn.run(
        app,
        host="127.0.0.1",
        port=port,
        loop="uvloop",
        http="httptools",
        access_log=False,
        log_level="warning",
    )


if __name__ == "__main__":
    main()
