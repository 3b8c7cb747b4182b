// @ts-check

/**
 * Returns the last refusal if it gives up.
 * @param {string | URL} url
 * @param {RequestInit} [options]
 * @returns {Promise<Response>}
 */
export async function fetchWithRetry(url, options) {
  for (let attempt = 1; ; attempt++) {
    const response = await fetch(url, options);
    const wait = Number(response.headers.get("Retry-After") ?? NaN);
    const canPass = [429, 503].includes(response.status) && wait <= 300;
    if (!canPass || attempt === 6) return response;
    await response.body?.cancel();
    const delay = wait * 1000 + Math.random() * 250 * 2 ** attempt;
    await new Promise((resolve) => setTimeout(resolve, delay));
  }
}
