"""One self-contained HTML page on an estimate."""

import base64
import html
import io
import os

from jaxsysid.estimates.base import Estimate
from jaxsysid.io.files import replacing
from jaxsysid.plot import errors, parts
from jaxsysid.plot.axes import Panel
from jaxsysid.plot.figures import MOST_PANELS, laid_out
from jaxsysid.summary.comparison import Comparison
from jaxsysid.summary.layout import listed
from jaxsysid.validation import Validation

DPI = 110
_PAGE = """<!doctype html>
<html lang="en"><head><meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
 content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<title>{title}</title>
<style>
body {{ font: 16px/1.45 system-ui, sans-serif; color: #222; background: #fff;
 max-width: 72em; margin: 2em auto; padding: 0 1em; overflow-wrap: anywhere }}
h2 {{ margin-top: 1.6em; border-bottom: 1px solid #ccc }}
th {{ font-weight: normal; color: #555; padding-right: 1.5em; vertical-align: top; min-width: 7em }}
img {{ max-width: 100%; display: block; margin: 1em 0 }}
.note {{ background: #fff6dd; border-left: 4px solid #e0a800; padding: 0.4em 0.8em }}
</style></head>
<body><h1>{title}</h1><p>Shaded bands are at 95%. Around measurements they include the noise.</p>
{body}
</body></html>
"""


def write(
    path: str | os.PathLike[str],
    estimate: Estimate,
    validation: Validation | None = None,
) -> None:
    if not isinstance(validation, Validation | None):
        raise TypeError("report takes a path, and perhaps the result of validate(estimate, data).")
    if not os.fspath(path).lower().endswith((".html", ".htm")):
        raise ValueError(f"A report is an HTML page, so {path} must end in .html.")
    comparison, body = Comparison.of(estimate), []
    if validation is not None:
        unseen = Comparison.validated(validation)
        body += ["<h2>Validation</h2>", validation.summary().html()]
        body += _image("The free run beside the validation data", errors.fit(unseen), [])
    body += ["<h2>The model</h2>", *(summary.html() for summary in estimate.summaries())]
    body += _image("The model beside the fitted data", errors.fit(comparison), [])
    linear = parts.impulse(estimate) + parts.step(estimate) + parts.bode(estimate)
    tests = errors.density(comparison) + errors.correlation(comparison)
    for heading, wide, narrow in (
        ("Linear responses", [], linear),
        ("Nonlinearities", [], parts.nonlinearity(estimate)),
        ("Parameters", [], parts.parameters(estimate)),
        ("Residuals of the fitted data", errors.residual(comparison), tests),
        ("Convergence", [], parts.convergence(estimate)),
    ):
        body += [f"<h2>{heading}</h2>", *_image(heading, wide, narrow)] if wide + narrow else []
    inputs, outputs = map(listed, estimate.data[0].labels)
    title = html.escape(f"A model of {outputs}" + f", from {inputs}" * bool(inputs))
    with replacing(path) as stream:
        stream.write(_PAGE.format(title=title, body="\n".join(body)).encode())


def _image(description: str, wide: list[Panel], narrow: list[Panel]) -> list[str]:
    stream = io.BytesIO()
    laid_out(wide, narrow[:MOST_PANELS]).savefig(stream, format="png", dpi=DPI)
    source = f"data:image/png;base64,{base64.b64encode(stream.getvalue()).decode()}"
    return [f'<img alt="{description}" src="{source}">']
