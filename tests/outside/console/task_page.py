"""Ways to find things on a task's page."""


def lane(page, name):
    return page.locator(f'details[data-step="{name}"] > summary')


def detail(page, name):
    return page.locator(f'details[data-step="{name}"] > div > .detail')


def confirm(page, label):
    page.get_by_role("alertdialog").get_by_role("button", name=label, exact=True).click()
