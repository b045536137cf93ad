// This module reads the API's streamed replies, which have one JSON value on each line.

import { ApiError, fetchAPI } from "./api.js";

/**
 * Posts a JSON request to a path under /api/, and yields each line of the reply as it arrives. It throws an ApiError if
 * the request fails, at its start or later.
 * @param {string} path
 * @param {object} request
 * @param {AbortSignal} signal
 * @returns {AsyncGenerator<unknown>}
 */
export async function* streamJSON(path, request, signal) {
  const broken = () => {
    throw new ApiError({ code: "unavailable", message: "the connection to the coordinator broke" });
  };
  const response = await fetchAPI(path, { method: "POST", body: JSON.stringify(request), signal }).catch(broken);
  if (!response.ok || !response.body) throw new ApiError(await response.json().catch(broken));
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let rest = ""; ; ) {
    const { done, value } = await reader.read().catch(broken);
    if (done) return;
    const lines = (rest + value).split("\n");
    rest = lines.pop() ?? "";
    for (const line of lines) {
      const message = JSON.parse(line);
      if (message.error) throw new ApiError(message.error);
      yield message;
    }
  }
}
