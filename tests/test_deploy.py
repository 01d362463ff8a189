"""`deploy aws`: its template in cfn-lint, its state machine on moto, its entry script on Spark."""

import json
import os
import re
import secrets
import subprocess
import sys
import time
from pathlib import Path

import boto3
import cfnlint.api
import httpx
import pyspark
import pytest

from tablehaul.testing.process import run_command
from tablehaul.testing.samples import INT32
from tests import servers
from tests.jobs import succeeding
from tests.test_glue_extract import CONFIG, Extracts

EXTRACTS = CONFIG.format(name="shop", engine="postgres", port=5432, database="db", schema="public")
EXTRACTS += "      worker_no: 10\n      worker_type: G.2X\n"
PIPELINE = """
destination: {url: "s3://lake/raw", format: delta}
owners: [owner@example.com]
sources:
  shop:
    url: postgresql://me:${PASSWORD}@db/shop
    tables: {orders: {cursor: id}, "log_*": {}}
  drops: {url: s3://drops/in, atomic: true, tables: [a, b]}
"""
ROLE = "arn:aws:iam::123456789012:role/any"


@pytest.fixture
def deploy(write_file, tmp_path):
    def write(text, *flags):
        succeeding("deploy", "aws", write_file(text, "shop.yml"), "-o", tmp_path / "out", *flags)
        return json.loads((tmp_path / "out/template.json").read_text())

    return write


def definition_of(template, **values):
    own = template["Resources"]["Machine"]["Properties"]
    given = own["DefinitionSubstitutions"]
    known = {name: v if isinstance(v, str) else name for name, v in given.items()} | values
    return re.sub(r"\$\{(\w+)}", lambda found: known[found[1]], own["DefinitionString"])


@pytest.mark.parametrize("job_type", ["glue", "emr", "ecs"])
@pytest.mark.parametrize("config", [EXTRACTS, PIPELINE], ids=["extracts", "pipeline"])
def test_the_template_is_valid(deploy, tmp_path, config, job_type):
    template = deploy(config, "--job-type", job_type)
    # cfn-lint looks into a definition only if it is data.
    machine = json.loads(definition_of(template, Partition="aws").replace("null", '"$.x"'))
    as_data = json.loads(json.dumps(template))
    as_data["Resources"]["Machine"]["Properties"] |= {"Definition": machine}
    del as_data["Resources"]["Machine"]["Properties"]["DefinitionString"]
    for each in (template, as_data):
        assert list(map(str, cfnlint.api.lint(json.dumps(each), ["us-east-1"]))) == []
    text = json.dumps(template)
    assert '"Endpoint": "owner@example.com"' in text and not re.search(r'"\w+:\*"', text)
    assert ("TrackingTable" in text) == ("--test" in text) == (config is EXTRACTS)
    script = "jdbc_extract_job.py" if config is EXTRACTS else "tablehaul_job.py"
    assert script in text and (tmp_path / "out" / script).exists()
    assert ("delta" in (tmp_path / "out/Dockerfile").read_text()) == (config is PIPELINE)
    steps = (tmp_path / "out/README.md").read_text().split("```")[1].removeprefix("sh")
    assert subprocess.run(["sh", "-n"], input=steps, text=True).returncode == 0


def test_the_job_may_touch_only_its_own(deploy):
    [policy] = deploy(PIPELINE.replace("lake/raw", "lake/${ENV:-raw}"))["Resources"]["JobRole"][
        "Properties"
    ]["Policies"]
    statements = policy["PolicyDocument"]["Statement"]

    def allowed(action):
        found = (r for s in statements if action in s.get("Action", ()) for r in s["Resource"])
        return [resource["Fn::Sub"].rpartition(":")[2] for resource in found]

    assert allowed("s3:PutObject") == ["lake/raw", "lake/raw/*"]
    assert "drops/in/*" in allowed("s3:GetObject")
    assert allowed("secretsmanager:GetSecretValue") == ["tablehaul/shop/variables-??????"]


@pytest.fixture
def execute(aws_server, deploy):
    def switch(on):
        settings = {"stepfunctions": {"execute_state_machine": on}}
        httpx.post(f"{aws_server}/moto-api/config", json=settings).raise_for_status()

    def run(payload, *, has_job=True):
        name = secrets.token_hex(4)
        if has_job:
            boto3.client("glue").create_job(Name=name, Role=ROLE, Command={"Name": "glueetl"})
        topic = boto3.client("sns").create_topic(Name=name)["TopicArn"]
        text = definition_of(template, Partition="aws", Job=name, Topic=topic)
        # moto cannot wait for a job from within a Map.
        text = text.replace(".sync", "")
        steps = boto3.client("stepfunctions")
        machine = steps.create_state_machine(name=name, definition=text, roleArn=ROLE)
        started = steps.start_execution(
            stateMachineArn=machine["stateMachineArn"], input=json.dumps(payload)
        )
        own, deadline = {"executionArn": started["executionArn"]}, time.monotonic() + 60
        while (status := steps.describe_execution(**own)["status"]) == "RUNNING":
            assert time.monotonic() < deadline
            time.sleep(0.1)
        events = steps.get_execution_history(**own)["events"]
        tasks = (e["taskScheduledEventDetails"] for e in events if e["type"] == "TaskScheduled")
        return status, [json.loads(task["parameters"]) for task in tasks]

    template = deploy(EXTRACTS)
    switch(True)
    yield run
    switch(False)


def test_the_state_machine_fans_out(execute):
    def jobs(**payload):
        status, tasks = execute(payload)
        assert status == "SUCCEEDED"
        return {t["Arguments"]["--extract_table"]: t for t in tasks}

    every = jobs()
    assert {name: (t["NumberOfWorkers"], t["WorkerType"]) for name, t in every.items()} == {
        "public.staff": (2, "G.1X"),
        "public.sales": (2, "G.1X"),
        "public.sales_2023": (10, "G.2X"),
    }
    some = jobs(extract_tables="public.sales,public.staff", source_name="shop", reingest="true")
    assert sorted(some) == ["public.sales", "public.staff"]
    assert [job["public.sales"]["Arguments"]["--reingest"] for job in (every, some)] == [
        "false",
        "true",
    ]
    assert list(jobs(extract_tables=["public.sales_2023"])) == ["public.sales_2023"]
    assert execute({"source_name": "other"}) == ("FAILED", [])
    status, [*loads, notice] = execute({}, has_job=False)
    assert (status, len(loads)) == ("FAILED", 3) and "public.staff" in notice["Message"]


def test_the_entry_script_on_spark(aws_server, postgres, write_file, tmp_path):
    extracts = Extracts(postgres, "postgres", write_file)
    succeeding("deploy", "aws", extracts.file, "-o", out := tmp_path / "out")
    extracts.bucket.upload_file(out / "config.yml", "files/config.yml")
    template = json.loads((out / "template.json").read_text())
    arguments = template["Resources"]["Job"]["Properties"]["DefaultArguments"] | {
        "--additional-python-modules": "s3://unused",
        "--config": f"s3://{extracts.name}/files/config.yml",
        "--extract_s3_uri": f"s3://{extracts.name}",
        "--tracking_table_name": extracts.items.name,
        "--topic": boto3.client("sns").create_topic(Name=extracts.name)["TopicArn"],
        "--JOB_NAME": "job",
        "--job-bookmark-option": "job-bookmark-disable",
        "--extract_table": " public.staff",
        "--source_name": "*",
        "--reingest": "false",
        "--hwm_value": "3",
    }
    home = Path(pyspark.__file__).parent
    submit = [home / "bin/spark-submit", "--master", "local[2]", "--conf", "spark.ui.enabled=false"]
    done = subprocess.run(
        [
            *submit,
            out / "jdbc_extract_job.py",
            *(word for pair in arguments.items() for word in pair),
        ],
        capture_output=True,
        text=True,
        cwd=tmp_path,
        env=os.environ
        | {
            "PYSPARK_PYTHON": sys.executable,
            "SPARK_LOCAL_IP": "127.0.0.1",
            "SPARK_HOME": str(home),
        },
    )
    log = done.stdout + done.stderr
    assert done.returncode == 0 and "by the driver" not in log and servers.PASSWORD not in log, log
    assert (extracts.ids("staff"), extracts.ids("sales")) == ([1, 2, 3], [])
    assert extracts.item("staff")["lwm_value"] == "3"


def test_a_pipeline_stands_by_itself(aws_server, postgres, new_store, deploy, write_file, tmp_path):
    target = new_store("postgres")
    for name in ("a", "log_1", "log_2"):
        postgres.create(name, {"id": INT32}, [(1,)])
    write_file("SELECT '${not a variable}' AS v", "sql/q.sql")
    write_file('tables: {a: {}, "log_*": {}, q: {query_file: sql/q.sql}}', "tables.yml")
    url = postgres.url.replace(servers.PASSWORD, "${PASSWORD}")
    deploy(
        f"destination: ${{TARGET}}\nowners: me@example.com\nsources:\n  s:\n    url: {url}\n    "
        f"include: tables.yml\n",
        "--job-type",
        "ecs",
    )
    variables = json.dumps({"TARGET": target.url, "PASSWORD": servers.PASSWORD})
    boto3.client("secretsmanager").create_secret(
        Name="tablehaul/shop/variables", SecretString=variables
    )

    def job(table):
        command = [
            sys.executable,
            "tablehaul_job.py",
            "--config",
            "config.yml",
            "--extract_table",
            table,
        ]
        return subprocess.run(command, cwd=tmp_path / "out", capture_output=True, text=True)

    assert [job(table).returncode for table in ("s.log_*", "q", "none")] == [0, 0, 1]
    assert sorted(t for t in target.tables() if t[0] != "_") == ["log_1", "log_2", "q"]
    assert target.rows("q") == [("${not a variable}",)]


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("${PASSWORD}", "hunter2", "would be uploaded as it is written"),
        ("${PASSWORD}", "${file:password}", "the job has no such secret"),
        ("format: delta", "catalog: {uri: 'postgresql://me:hunter2@db/c'}", "as it is written"),
        *(
            ("db/shop", f"db/shop?{name}=hunter2", "as it is written")
            for name in ("apikey", "api-key", "sig", "pwd", "odbc_connect")
        ),
        ("cursor: id", "http: {token: hunter2}", "as it is written"),
        ("cursor: id", "http: {params: {api_key: hunter2}}", "as it is written"),
        ("cursor: id", "path: 'x?api_key=hunter2'", "as it is written"),
        ("db/shop", "db/shop?sslrootcert=/rds.pem", "no local files"),
        ("s3://lake/raw", "lake", "keeps no local files"),
        ("cursor: id", "function: 'a.py:b'", "only the pipeline file"),
        ("orders:", "'{{resolve:x}}':", "for a reference"),
    ],
)
def test_what_cannot_go(write_file, tmp_path, old, new, words):
    done = run_command(
        "deploy", "aws", write_file(PIPELINE.replace(old, new)), "-o", tmp_path / "out"
    )
    assert done.status == 2 and words in done.err and "hunter2" not in done.err
    assert not (tmp_path / "out").exists()


def test_another_database_gets_sqlalchemy(deploy, tmp_path):
    for scheme, extras in (
        ("postgresql", "cloud,delta"),
        ("oracle+oracledb", "cloud,delta,sqlalchemy"),
    ):
        deploy(PIPELINE.replace("postgresql", scheme))
        assert f"/source[{extras}]" in (tmp_path / "out/Dockerfile").read_text()
