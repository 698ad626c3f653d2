"""The Python behind the site's Check and Run buttons. It runs in the reader's browser.

`book/_static/run/worker.js` is its only caller, so nothing here is public.
"""
