const holder = document.getElementById("docs");
SwaggerUIBundle({ domNode: holder, url: holder.dataset.url, deepLinking: true, validatorUrl: null });
