// Fetching a link must not use it up, so the browser that opens it posts the code.
const signIn = () => document.querySelector("form").submit();

if (document.prerendering) document.addEventListener("prerenderingchange", signIn);
else signIn();
