"""The viewer's HTML, style and scripts. `viewer.js` is where the page starts."""
