// Starts Swagger UI on /docs.

// It shows a reply once that has ended, which a watch never does. So it gets the first event.
async function firstEvent(url, options) {
  const response = await fetch(url, options);
  if (!response.ok) return response;
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let text = "";
  for (let part; !text.includes("\n\n") && !(part = await reader.read()).done; ) text += part.value;
  await reader.cancel();
  return new Response(text, response);
}

SwaggerUIBundle({
  url: "openapi.json",
  dom_id: "#page",
  validatorUrl: null,
  requestInterceptor: (request) => Object.assign(request, /\/v1\/boards\/[^/]+\/watch\b/.test(request.url) && { userFetch: firstEvent }),
});
