const holder = document.getElementById("docs");

// A signed-in browser must show that its changes come from evalbook's own pages.
function withCsrf(request) {
  if (holder.dataset.csrf) request.headers["X-CSRF-Token"] = holder.dataset.csrf;
  return request;
}

SwaggerUIBundle({ domNode: holder, url: holder.dataset.url, deepLinking: true, validatorUrl: null, requestInterceptor: withCsrf });
