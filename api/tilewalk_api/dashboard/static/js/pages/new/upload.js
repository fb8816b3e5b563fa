// Sends a file as a data set. The browser streams it from disk.

import { address, send } from "../../core/api.js";

/** `options` are those of `POST /v1/datasets`, such as `columns` and `skip_rows`. */
export const upload = (file, options, signal) =>
  send("POST", address("v1/datasets", { filename: file.name.slice(-200), ...options }), file, {
    signal,
  });
