"""The timeline loads in Perfetto, and the report in Chromium. The lab has no way out, so neither needs one."""

import shutil
import subprocess
import sys
from pathlib import Path

from lab import wait_until
from playwright.sync_api import Page, sync_playwright
from traced import BUILT, CCL, JOB, Json, TraceCase, output

HOSTILE = '"quoted" </script><b>&amp; \x1b[31m \\ é'

QUERY = """async (sql) => {
    const result = await app.trace.engine.query(sql);
    const rows = [];
    for (const row = result.iter({}); row.valid(); row.next()) {
        rows.push(result.columns().map((name) => row.get(name)).map((it) => typeof it === "bigint" ? Number(it) : it));
    }
    return rows;
}"""


class BrowserCase(TraceCase):
    def open(self, width: int, height: int) -> Page:
        chromium = self.enterContext(sync_playwright()).chromium
        flags = ["--disable-background-networking", "--disable-component-update"]
        browser = chromium.launch(executable_path=shutil.which("chromium"), args=flags)
        self.addCleanup(browser.close)
        page = browser.new_page(viewport={"width": width, "height": height})
        page.set_default_timeout(120_000)
        return page

    def perfetto(self, *profiles: Path) -> Page:
        viewer: list[str | Path] = [
            Path(sys.executable).with_name("vizviewer"),
            "--server_only",
            self.merge(*profiles),
        ]
        server = self.enterContext(
            subprocess.Popen(viewer, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        )
        self.addCleanup(server.kill)
        wait_until("the viewer listens", lambda: ":9001" in output("ss", "--tcp", "--listening", "--numeric"))
        page = self.open(1280, 630)
        page.goto("http://127.0.0.1:9001")
        page.wait_for_function("window.app?.trace?.workspace?.flatTracks.length > 0")
        complaints = "select name from stats where value > 0 and severity in ('error', 'data_loss')"
        self.assertEqual(self.query(page, complaints), [])
        return page

    def query(self, page: Page, sql: str) -> Json:
        return page.evaluate(QUERY, sql)


class Timeline(BrowserCase):
    def test_the_timeline(self) -> None:
        self.trace(4, "train 4 1048576 2")
        page = self.perfetto()
        names = self.query(page, "select name from process where name like 'rank %' order by pid")
        self.assertEqual([name.split(" (")[0] for (name,) in names], [f"rank {rank}" for rank in range(4)])
        arrows = """select distinct process.pid, source.name, target.name from flow
            join slice source on source.id = slice_out join slice target on target.id = slice_in
            join thread_track track on track.id = source.track_id join thread using (utid) join process using (upid)"""
        self.assertEqual(self.query(page, arrows), [[2, "allreduce", "moving data"]])
        self.assertEqual(self.query(page, "select count(*) from flow"), [[12]])
        owners = "select pid, count(*) from thread_slice where name = 'step' group by pid"
        self.query(page, "include perfetto module slices.with_context")
        self.assertEqual(self.query(page, owners), [[rank, 4] for rank in range(4)])
        late = self.query(
            page, "select id from slice where name = 'allreduce' and ts > 40e6 order by dur limit 1"
        )[0][0]
        page.evaluate("app.trace.workspace.flatTracks.forEach((track) => track.expand())")
        page.evaluate("(id) => app.trace.selection.selectSqlEvent('slice', id)", late)
        page.evaluate("waitForPerfettoIdle()")
        page.evaluate("app.commands.runCommand('dev.perfetto.ToggleDrawer')")
        page.evaluate("waitForPerfettoIdle()")
        page.screenshot(path=BUILT / "timeline.png")

    def test_every_kind_of_call_is_on_the_timeline(self) -> None:
        self.trace(2, "kinds")
        slices = sorted(event["name"] for event in self.events() if event["ph"] == "X")
        self.assertEqual(
            sorted(name for (name,) in self.query(self.perfetto(), "select name from slice")), slices
        )
        self.assertIn(HOSTILE, slices)


class Report(BrowserCase):
    def test_the_page(self) -> None:
        self.trace(8, "train 40 1048576 5")
        self.report("--html", BUILT / "report.html")
        page, noise = self.open(980, 640), list[object]()
        page.on("pageerror", noise.append)
        page.on("console", noise.append)
        page.on("request", lambda request: noise.extend({request.url} - {(BUILT / "report.html").as_uri()}))
        page.goto((BUILT / "report.html").as_uri())
        self.assertIn("held back by rank 5", page.locator("h2").first.inner_text())
        page.screenshot(path=BUILT / "report.png", full_page=True)
        page.locator("#map").hover(position={"x": 500, "y": 5.5 * 26})
        self.assertIn("rank 5 was late", page.locator("#readout").inner_text())
        before = page.locator("#map").screenshot()
        page.get_by_label("Waiting for others").check()
        self.assertNotEqual(page.locator("#map").screenshot(), before)
        self.assertEqual(noise, [])

    def test_names_stay_text(self) -> None:
        program = self.scratch / "<b>&lt;\"'<i>"
        program.symlink_to(JOB)
        output(CCL, "run", "-n", 2, "--", program, "flood", 10, env={"CCL_TRACE": self.folder})
        self.report("--html", self.scratch / "report.html")
        page = self.open(980, 640)
        page.goto((self.scratch / "report.html").as_uri())
        self.assertEqual(page.locator("h1").inner_text().split(":")[0], program.name)
