"""Every model outside the default path. The registry names them as text, so nothing else imports them."""
