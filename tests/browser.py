"""Utilities for the tests that drive Chromium."""

from playwright.sync_api import expect

WCAG_MIN_CONTRAST = 4.5
# Returns [contrast ratio, text] for each visible element that has text, lowest ratio first.
MEASURE_CONTRAST_SCRIPT = """() => {
  const canvas = new OffscreenCanvas(1, 1).getContext("2d", {willReadFrequently: true});
  const computeLuminance = (colours) => {
    for (const colour of colours) {
      canvas.fillStyle = colour;
      canvas.fillRect(0, 0, 1, 1);
    }
    const [r, g, b] = [...canvas.getImageData(0, 0, 1, 1).data].map((byte) => byte / 255)
      .map((value) => value <= 0.04045 ? value / 12.92 : ((value + 0.055) / 1.055) ** 2.4);
    return 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05;
  };
  const contrasts = [];
  for (const element of document.body.querySelectorAll("*")) {
    const textNode = [...element.childNodes].find((node) => node.nodeType == 3 && node.data.trim());
    const text = element.placeholder || textNode?.data;
    if (!text || !element.checkVisibility()) continue;
    const style = getComputedStyle(element, element.placeholder ? "::placeholder" : null);
    const backgrounds = [];
    for (let ancestor = element; ancestor; ancestor = ancestor.parentElement) {
      backgrounds.unshift(getComputedStyle(ancestor).backgroundColor);
    }
    const colour = element.tagName == "text" ? style.fill : style.color;
    const ratio = computeLuminance(backgrounds) / computeLuminance([...backgrounds, colour]);
    contrasts.push([Math.max(ratio, 1 / ratio), text]);
  }
  return contrasts.sort((a, b) => a[0] - b[0]);
}"""


def assert_text_contrast(page):
    """Assert that all visible text meets WCAG's minimum contrast ratio with its background."""
    contrasts = page.evaluate(MEASURE_CONTRAST_SCRIPT)
    assert contrasts
    assert [(ratio, text) for ratio, text in contrasts if ratio < WCAG_MIN_CONTRAST] == []


def type_text(field, text):
    """Type `text` with key events, which a page can intercept. Playwright's `fill` sends none."""
    field.click()
    field.press("ControlOrMeta+a")
    field.press_sequentially(text)
    expect(field).to_have_value(text)
