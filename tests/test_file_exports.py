"""Which files are the parts of a folder's latest export."""

import os

import pytest

from tests.files import arriving

HOUR, DAY = 3600, 86_400
JOB = "3f2a1b4c-2019-4e1a-9c3d-20240115{}abc".format  # with a date's digits


def written(desk, times, **settings):
    """Each file's one row has its place for an id."""
    for id, (name, time) in enumerate(times.items()):
        os.utime(desk.write(name, f"id,v\n{id},x\n"), (time, time))
    return arriving(desk, desk.store, path="**/*.csv", **settings)


def two_exports(desk, pattern, pause=5):
    names = [(day, part) for day in (1, 2) for part in (0, 1)]
    times = {pattern.format(day=d, part=p, next=p + 1): d * DAY + p * pause for d, p in names}
    loads = written(desk, times, pick="latest")
    assert "may be parts of one export" in loads.attempt().error
    loads.settings["pick"] = "last_export"
    return loads


@pytest.mark.parametrize(
    "pattern",
    [
        "2025-06-0{day}/part-0000{part}.csv",
        "dt=2025-06-0{day}/c={part}/x.csv",
        "dt=2025-06-0{day}/store=1{part}/x.csv",
        "dt=2025-06-0{day}/00000{part}_0.csv",
        "dt=2025-06-0{day}/part-0000{part}-" + JOB("{day}") + "-c000.csv",
        "s_00000000000{part}_2025060{day}.csv",
        "s_2025060{day}_0_{part}_0.csv",
        "2025-06-0{day}/000{part}_part_00.csv",
        "2025-06-0{day}T09-00-00/part-{part}.csv",
        "run{day}/data_0_{next}_0.csv",
        "run{day}/s_{next}of2.csv",
        "run_id=4{day}/c={next}/part-00000.csv",
    ],
)
def test_the_latest_export_is_read_with_all_its_parts_or_not_at_all(desk, pattern):
    (loads := two_exports(desk, pattern)).run(verify=True)
    assert loads.ids() == [2, 3]


def test_parts_that_are_slow_to_come(desk):
    (loads := two_exports(desk, "2025-06-0{day}/s_00{part}.csv", pause=700)).run()
    assert loads.ids() == [2, 3]


@pytest.mark.parametrize(
    "end", ["_000{next}", "_0{next}", "/store_100{next}", "/shard_0{next}/s", "/hour=1{part}/s"]
)
def test_parts_whose_numbers_may_be_times_of_day(desk, end):
    loads = two_exports(desk, "2025-06-0{day}" + end + ".csv")
    assert "may or may not be a part" in loads.attempt().error
    loads.settings["pick"] = "last_day"
    loads.run(verify=True)
    assert loads.ids() == [2, 3]


@pytest.mark.parametrize(
    ("form", "minutes", "pause"),
    [("_{}{:02}_", 5, 300), ("_{}{:02}_", 60, HOUR), ("T{}-{:02}/", 1, 60), ("T{}-{:02}/", 60, 0)],
)
def test_exports_that_come_often_or_were_copied(desk, form, minutes, pause):
    times = {
        f"2025-06-01{form.format(*divmod(600 + at * minutes, 60))}part-{part}.csv": at * pause
        for at in (0, 1)
        for part in (0, 1)
    }
    (loads := written(desk, times, pick="last_export")).run()
    assert loads.ids() == [2, 3]


@pytest.mark.parametrize(
    ("earlier", "later", "pause"),
    [
        ("data_0_1_0.csv", "data_0_0_0.csv", DAY),
        ("2025-06-01/run_1/part-0.csv", "2025-06-01/run_2/part-0.csv", 2 * HOUR),
        (f"2025-06-01/part-0-{JOB(1)}.csv", f"2025-06-01/part-0-{JOB(2)}.csv", 300),
        ("second/part-0.csv", "first/part-0.csv", 0.1),
        ("dt=2025-06-01/run=1/part-0.csv", "dt=2025-06-01/run=2/part-0.csv", 1200),
        ("s_20250131_235950_part1.csv", "s_20250201_000010_part2.csv", 20),
        ("s_20250131_020000_part1.csv", "s_20250131_020400_part2.csv", 240),
        ("east_20250131_0200.csv", "west_20250131_0205.csv", 300),
    ],
)
def test_what_may_be_of_another_export_stops_the_table(desk, earlier, later, pause):
    loads = written(desk, {earlier: DAY, later: DAY + pause}, pick="last_export")
    assert "`pick: last_day`" in loads.attempt().error


@pytest.mark.parametrize("pick", ["all", "latest", "last_export"])
@pytest.mark.parametrize(
    ("folder", "path"), [("s", "**/*.csv"), ("s", "s/*.csv"), ("s/c=1", "s/c=*/*.csv")]
)
def test_an_export_that_has_not_ended_is_not_taken_for_whole(desk, pick, folder, path):
    times = {f"{folder}/part-0.csv": DAY, "s/_temporary/0/part-1.csv": DAY}
    (loads := written(desk, times, pick=pick)).settings["path"] = path
    os.utime(mark := desk.write("s/_SUCCESS", ""), (0, 0))
    assert "has more parts in `_temporary`" in loads.attempt().error
    mark.touch()
    loads.run()
    assert loads.ids() == [0]


@pytest.mark.parametrize("pick", ["all", "latest", "last_export"])
def test_an_export_that_lacks_the_mark_of_the_earlier_ones_is_not_whole(desk, pick):
    times = {"2025-06-01/part-0.csv": DAY, "2025-06-02/part-0.csv": 2 * DAY}
    loads = written(desk, times, pick=pick)
    os.utime(desk.write("2025-06-01/_SUCCESS", ""), (DAY, DAY))
    assert "2025-06-02 has no `_SUCCESS`" in loads.attempt().error
    desk.write("2025-06-02/_SUCCESS", "")
    loads.run()
    assert loads.ids() == ([0, 1] if pick == "all" else [1])


def test_an_export_that_has_started_and_not_committed_is_not_whole(desk):
    loads = written(desk, {"s/part-00000-tid-77-a.csv": DAY}, pick="last_export")
    desk.write("s/_started_77", "")
    assert "but no _committed_77" in loads.attempt().error
    desk.write("s/_committed_77", "")
    loads.run()
    assert loads.ids() == [0]


@pytest.mark.parametrize(
    ("names", "complaint"),
    [
        (["{}_1of2.csv", "{}_2of2.csv"], "one of 2 parts"),
        (["{}/s-00000-of-00002.csv", "{}/s-00001-of-00002.csv"], "one of 2 parts"),
        (["{} part 1 of 2.csv", "{} part 2 of 2.csv"], "one of 2 parts"),
        (["eu/{}.csv", "us/{}.csv"], "no file like us/2025-06-01.csv"),
    ],
)
def test_an_export_that_lacks_a_part_is_not_whole(desk, names, complaint):
    times = {name.format(f"2025-06-0{day}"): day * DAY for day in (1, 2) for name in names}
    loads = written(desk, dict([*times.items()][:3]), pick="last_export")
    assert complaint in loads.attempt().error
    (loads := written(desk, times, pick="last_export")).run()
    assert loads.ids() == [2, 3]


def test_an_earlier_export_does_not_stand_in_for_an_empty_one(desk):
    loads = written(desk, {"2025-06-01/part-0.csv": DAY}, pick="last_export")
    for day in (1, 2):
        os.utime(desk.write(f"2025-06-0{day}/_SUCCESS", ""), (day * DAY, day * DAY))
    assert "2025-06-02, has ended with no files" in loads.attempt().error


@pytest.mark.parametrize("folder", ["run_4{}", "2025-06-0{}"])
@pytest.mark.parametrize("file", ["data_0.csv", f"part-00000-{JOB('{}')}.c000.csv"])
def test_the_dates_of_partitions_do_not_divide_an_export(desk, folder, file):
    times = {
        f"{folder.format(run)}/order_date=2025-01-0{day}/{file.format(run)}": run * DAY + day
        for run in (1, 2)
        for day in (1, 2)
    }
    (loads := written(desk, times, pick="last_export")).run()
    assert loads.ids() == [2, 3]


@pytest.mark.parametrize("column", ["dt", "date", "load_date", "snapshot_day"])
def test_dated_exports_that_were_copied_at_once(desk, column):
    times = {f"{column}=2025-01-0{day}/data_0.csv": DAY + day for day in (1, 2)}
    (loads := written(desk, times, pick="last_export")).run()
    assert loads.ids() == [1]


@pytest.mark.parametrize(
    "name",
    ["run_1/d={}/data_0.csv", f"d={{}}/part-0-{JOB(1)}.csv", "order_date={}/data_0.csv"],
)
def test_dates_that_may_be_of_exports_or_of_rows(desk, name):
    times = {name.format(f"2025-01-0{day}"): DAY + day for day in (1, 2)}
    assert "one export's rows" in written(desk, times, pick="last_export").attempt().error


@pytest.mark.parametrize("folder", ["run_{}", JOB("{}"), "179625600{}"])
@pytest.mark.parametrize("name", ["d={}/part-0.csv", "{}/part-0.csv", "part-0_{}.csv"])
def test_an_export_that_gains_a_date_each_time(desk, folder, name):
    def export(run, days):
        paths = (f"{folder.format(run)}/{name.format(f'2025-01-0{day}')}" for day in days)
        os.utime(desk.write(f"{folder.format(run)}/_SUCCESS", ""), (run * DAY, run * DAY))
        return dict.fromkeys(paths, run * DAY)

    (loads := written(desk, times := export(1, "12") | export(2, "123"), pick="last_export")).run()
    assert loads.ids() == [2, 3, 4]
    (loads := written(desk, times | export(3, "1"), pick="last_export")).run()
    assert loads.ids() == [5]


@pytest.mark.parametrize("end", [".part", "._COPYING_"])
def test_a_part_that_is_still_arriving_is_waited_for(desk, end):
    loads = written(desk, {"2025-06-01/s_1.csv": DAY}, pick="last_day")
    os.utime(desk.write(f"2025-06-01/s_2.csv{end}", "id"), (DAY, DAY))
    assert "still arriving" in loads.attempt().error


@pytest.mark.parametrize(
    ("pick", "names"), [("latest", ["s_1of2"]), ("last_export", ["a_1of2", "a_2of2", "b_1of2"])]
)
def test_each_set_of_parts_has_to_be_whole(desk, pick, names):
    loads = written(desk, {f"2025-06-01/{name}.csv": DAY for name in names}, pick=pick)
    assert "not all are there" in loads.attempt().error
