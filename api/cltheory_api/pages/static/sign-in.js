// The cookie can write only together with this key, which pages on other ports cannot read.
localStorage.key_to_write ??= crypto.getRandomValues(new BigUint64Array(4)).join("-");
document.getElementById("key").value = localStorage.key_to_write;
