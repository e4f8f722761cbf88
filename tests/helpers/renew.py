"""Make the generated pages again, and add what is new in the interface to what is held. It never drops a promise."""

import sys

import api_page
import reference
import surface

if __name__ == "__main__":
    reference.PAGE.write_text(reference.page())
    now = surface.present()
    if broken := list(surface.breaks(surface.held(), now)):
        sys.exit("\n".join(["Programs that work today would break:", *broken]))
    surface.hold(now)
    api_page.PAGE.write_text(api_page.page())
