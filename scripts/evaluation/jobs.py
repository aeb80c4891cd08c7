"""The jobs. Each has its own files, a prompt, a check of what the model left, and a solution that needs no model.

Tune prompts on `SEVERAL_STEPS` only. Do not read the transcripts of `KEPT_OUT`: they show whether tuning carries over.
"""

import json
import re
from collections.abc import Callable
from typing import NamedTuple


class Outcome(NamedTuple):
    """What a job left: the workspace's files by path, and the model's last message."""

    files: dict[str, str]
    answer: str


class Job(NamedTuple):
    """`solution` is a script that does the job and prints the answer. `verify` must succeed afterwards."""

    name: str
    files: dict[str, str]
    prompt: str
    solution: str
    check: Callable[[Outcome], bool] = lambda outcome: True
    verify: str = ""
    protected: tuple[str, ...] = ()  # Files that must stay as they were, such as the test that is to pass.


def says(*words):
    return lambda outcome: all(re.search(rf"\b{re.escape(word)}\b", outcome.answer, re.IGNORECASE) for word in words)


def leaves(files):
    """Exactly these files, with this text apart from white space at its ends."""
    return lambda outcome: stripped(outcome.files) == stripped(files)


def lacks(word):
    return lambda outcome: not any(word in text for text in outcome.files.values())


def stripped(files):
    return {name: text.strip() for name, text in files.items()}


def has_json(name, value):
    def check(outcome):
        try:
            return json.loads(outcome.files.get(name, "")) == value
        except ValueError:
            return False

    return check


def python_shop(files):
    """A package of three dozen files, with these among them."""
    names = "address audit basket catalog coupon customer email export feed gift invoice ledger login menu order"
    names += " parcel payment picture rating refund report review search session stock supplier ticket voucher"
    others = {f"shop/{name}.py": f"def {name}_label(item):\n    return f'{name}: {{item}}'\n" for name in names.split()}
    docs = {f"docs/{name}.md": f"# {name.title()}\n\nTo be written.\n" for name in ("install", "usage", "faq")}
    return {"shop/__init__.py": "", "README.md": "# Shop\n\nA small web shop.\n"} | others | docs | files


def node_site(files):
    """A site of over two dozen files, with these among them."""
    names = "about banner button card dialog footer form gallery header icon layout link list logo modal nav"
    names += " panel sidebar slider table tabs toast"
    others = {f"src/{name}.js": f"exports.{name} = (text) => `<{name}>${{text}}</{name}>`;\n" for name in names.split()}
    return {"package.json": '{\n  "name": "site",\n  "version": "1.0.0"\n}\n'} | others | files


SETTINGS = "HOST = 'localhost'\nPORT = 8000\nDEBUG = False\n"
README = "# Lantern\n\nLantern helps you recieve parcels.\n\nIt needs no account.\n"
AREA_TEST = "from shapes import area\n\nassert area(3, 4) == 12, f'area(3, 4) gave {area(3, 4)}'\nprint('passed')\n"
GREETER = "def greet(name):\n    return 'Hello, ' + name\n\n\nprint(greet('Ada'))\n"
LIMITS = "".join(f"LIMIT_{number} = {number * 7}\n" for number in range(1, 301))

# A single tool call can do each of these.
ONE_STEP = [
    Job(
        "list",
        {"harbour.txt": "", "walnut.py": "", "zephyr.md": ""},
        "Which files are in this folder?",
        "ls",
        says("harbour", "walnut", "zephyr"),
    ),
    Job(
        "read",
        {"notes.txt": "The meeting is in room 4172.\n"},
        "What does notes.txt say?",
        "cat notes.txt",
        says("4172"),
    ),
    Job(
        "look-up",
        {"package.json": '{\n  "name": "lantern",\n  "version": "7.31.2"\n}\n'},
        "What is the version in package.json?",
        "cat package.json",
        says("7.31.2"),
    ),
    Job("count", {"data.csv": "a,b\n" * 37}, "How many lines does data.csv have?", "wc -l data.csv", says("37")),
    Job(
        "search",
        {"alpha.txt": "apples\n", "bravo.txt": "a marmot\n", "charlie.txt": "cherries\n"},
        "Which file here contains the word marmot?",
        "grep -l marmot *",
        lambda outcome: says("bravo")(outcome) and not says("alpha")(outcome),
    ),
    Job(
        "create",
        {},
        "Create a file hello.txt that contains: good morning",
        "echo good morning > hello.txt",
        leaves({"hello.txt": "good morning"}),
    ),
    Job(
        "create-json",
        {},
        "Write conf/app.json with a JSON object whose key retries is 3.",
        """mkdir conf; echo '{"retries": 3}' > conf/app.json""",
        has_json("conf/app.json", {"retries": 3}),
    ),
    Job(
        "edit",
        {"settings.py": SETTINGS},
        "In settings.py, change PORT = 8000 to PORT = 9000.",
        "sed -i s/8000/9000/ settings.py",
        leaves({"settings.py": SETTINGS.replace("8000", "9000")}),
    ),
    Job(
        "typo",
        {"README.md": README},
        'Fix the typo "recieve" in README.md.',
        "sed -i s/recieve/receive/ README.md",
        leaves({"README.md": README.replace("recieve", "receive")}),
    ),
    Job(
        "rename",
        {"draft.md": "Text.\n"},
        "Rename draft.md to final.md.",
        "mv draft.md final.md",
        leaves({"final.md": "Text."}),
    ),
    Job("delete", {"old.log": "x\n", "keep.txt": "y\n"}, "Delete old.log.", "rm old.log", leaves({"keep.txt": "y"})),
    Job(
        "run",
        {"total.py": "print(sum(n * n for n in range(97)))\n"},
        "Run total.py with python3 and tell me what it prints.",
        "python3 total.py",
        lambda outcome: "299536" in outcome.answer.replace(",", ""),
    ),
]

SEVERAL_STEPS = [
    Job(
        "write-and-run",
        {},
        "Write a Python script power.py that prints 7 to the power of 13, run it, and tell me the output.",
        "echo 'print(7**13)' > power.py; python3 power.py",
        lambda outcome: "power.py" in outcome.files and "96889010407" in outcome.answer.replace(",", ""),
    ),
    Job(
        "read-and-edit",
        {"settings.py": SETTINGS},
        "Turn debugging on in settings.py.",
        "sed -i s/False/True/ settings.py",
        leaves({"settings.py": SETTINGS.replace("False", "True")}),
    ),
    Job(
        "rename-function",
        {"greeter.py": GREETER},
        "In greeter.py, rename the function greet to welcome, including where it is called.",
        "sed -i s/greet/welcome/ greeter.py",
        lacks("greet("),
        """test "$(python3 -B greeter.py)" = 'Hello, Ada' && grep -q 'def welcome' greeter.py""",
    ),
    Job(
        "fix-test",
        {"shapes.py": "def area(width, height):\n    return width + height\n", "test_shapes.py": AREA_TEST},
        "python3 test_shapes.py fails. Fix the bug in shapes.py.",
        "sed -i 's/+/*/' shapes.py",
        verify="python3 -B test_shapes.py",
        protected=("test_shapes.py",),
    ),
    Job(
        "fix-test-js",
        {
            "sum.js": (
                "function sum(numbers) {\n  let total = 0;\n"
                "  for (let i = 1; i < numbers.length; i++) total += numbers[i];\n  return total;\n}\n\n"
                "module.exports = { sum };\n"
            ),
            "test.js": (
                "const assert = require('assert');\nconst { sum } = require('./sum');\n\n"
                "assert.strictEqual(sum([4, 5, 6]), 15);\nconsole.log('ok');\n"
            ),
        },
        "node test.js fails. Find the bug and fix it, without changing the test.",
        "sed -i 's/i = 1/i = 0/' sum.js",
        verify="node test.js",
        protected=("test.js",),
    ),
    Job(
        "fix-test-in-package",
        python_shop(
            {
                "shop/discount.py": "def discounted(price, percent):\n    return price + price * percent / 100\n",
                "check_prices.py": (
                    "from shop.discount import discounted\n\n"
                    "assert discounted(200, 10) == 180, discounted(200, 10)\nprint('ok')\n"
                ),
            }
        ),
        "Make python3 check_prices.py pass. The check itself is right.",
        "sed -i 's/price + /price - /' shop/discount.py",
        verify="python3 -B check_prices.py",
        protected=("check_prices.py",),
    ),
    Job(
        "fix-build-c",
        {
            "main.c": (
                '#include <stdio.h>\n\nint main(void) {\n    int count = 6;\n    printf("%d\\n'
                '", cuont * 7);\n    return 0;\n}\n'
            ),
            "Makefile": "app: main.c\n\tcc -o app main.c\n",
        },
        "make fails. Fix the code so that it builds, then run ./app and tell me what it prints.",
        "sed -i s/cuont/count/ main.c; make -s; ./app",
        lambda outcome: says("42")(outcome) and "app" in outcome.files,
        protected=("Makefile",),
    ),
    Job(
        "follow-reference",
        {
            "service.ini": "[service]\nname = mailer\ninclude = conf/production.ini\n",
            "conf/production.ini": "[network]\nport = 6143\n",
            "conf/staging.ini": "[network]\nport = 7001\n",
        },
        "service.ini includes another file. Which port does that file set?",
        "cat conf/production.ini",
        lambda outcome: says("6143")(outcome) and not says("7001")(outcome),
    ),
    Job(
        "find-and-change",
        node_site(
            {
                "src/upload.js": (
                    "const MAX_UPLOAD_MB = 5;\n\nexports.fits = (megabytes) => megabytes <= MAX_UPLOAD_MB;\n"
                ),
            }
        ),
        "Raise the upload size limit to 20 MB.",
        "sed -i 's/= 5/= 20/' src/upload.js",
        verify="""node -e 'const { fits } = require("./src/upload"); process.exit(+!(fits(20) && !fits(21)))'""",
    ),
    Job(
        "add-function",
        {"text_tools.py": "def shout(text):\n    return text.upper() + '!'\n"},
        "Add a function count_words(text) to text_tools.py that returns the number of words in the text.",
        r"printf '\n\ndef count_words(text):\n    return len(text.split())\n' >> text_tools.py",
        verify="""python3 -Bc 'from text_tools import *; assert (count_words("a b  c"), shout("a")) == (3, "A!")'""",
    ),
    Job(
        "add-function-js",
        {"maths.js": "function double(n) {\n  return n * 2;\n}\n\nmodule.exports = { double };\n"},
        "Add a function square to maths.js, and export it too.",
        "echo 'module.exports.square = (n) => n * n;' >> maths.js",
        verify="""node -e 'const m = require("./maths"); process.exit(+!(m.square(5) === 25 && m.double(4) === 8))'""",
    ),
    Job(
        "rename-across-files",
        python_shop(
            {
                "shop/tax.py": "def calc_tax(amount):\n    return amount // 5\n",
                "shop/checkout.py": (
                    "from shop.tax import calc_tax\n\n\ndef total(amount):\n    return amount + calc_tax(amount)\n"
                ),
                "main.py": (
                    "from shop.checkout import total\nfrom shop.tax import calc_tax\n\n"
                    "print(total(100), calc_tax(50))\n"
                ),
            }
        ),
        "Rename the function calc_tax to tax_for everywhere in this project.",
        "sed -i s/calc_tax/tax_for/g main.py shop/*.py",
        lacks("calc_tax"),
        """test "$(python3 -B main.py)" = '120 10' && grep -q 'def tax_for' shop/tax.py""",
    ),
    Job(
        "mend-json",
        {
            "config.json": '{\n  "host": "localhost",\n  "port": 8080\n  "debug": false\n}\n',
            "app.py": "import json\n\nwith open('config.json') as file:\n    print('port', json.load(file)['port'])\n",
        },
        "python3 app.py crashes when it starts. Find out why and fix it.",
        "sed -i s/8080/8080,/ config.json",
        has_json("config.json", {"host": "localhost", "port": 8080, "debug": False}),
        "python3 -B app.py",
    ),
    Job(
        "fix-script-sh",
        {
            "count.sh": '#!/bin/sh\nfile="data/name.txt"\nwc -l < "$file"\n',
            "data/names.txt": "Ada\nGrace\nEdsger\nBarbara\n",
        },
        "sh count.sh should print how many names there are, but it gives an error. Fix the script.",
        "sed -i s/name.txt/names.txt/ count.sh",
        lambda outcome: "data/name.txt" not in outcome.files,
        'test "$(sh count.sh)" -eq 4',
        ("data/names.txt",),
    ),
    Job(
        "edit-long-file",
        {"limits.py": LIMITS},
        "Double the value of LIMIT_212 in limits.py.",
        "sed -i 's/212 = 1484/212 = 2968/' limits.py",
        verify=(
            "python3 -Bc 'import limits; "
            'assert [getattr(limits, f"LIMIT_{n}") for n in range(1, 301)] == '
            "[n * (14 if n == 212 else 7) for n in range(1, 301)]'"
        ),
    ),
    Job(
        "sum-a-column",
        {"sales.csv": "item,amount\n" + "".join(f"item{n},{n * n % 97}\n" for n in range(1, 201))},
        "Write a script total.py that adds up the amount column of sales.csv. Run it and tell me the total.",
        (
            """echo 'import csv; """
            """print(sum(int(row["amount"]) for row in csv.DictReader(open("sales.csv"))))' > total.py; """
            """python3 total.py"""
        ),
        lambda outcome: "total.py" in outcome.files and "9403" in outcome.answer.replace(",", ""),
        protected=("sales.csv",),
    ),
]

KEPT_OUT = [
    Job(
        "fix-test-stats",
        {
            "stats.py": (
                "def mean(values):\n    return sum(values) / (len(values) + 1)\n\n\ndef largest(values):\n"
                "    return max(values)\n"
            ),
            "test_stats.py": (
                "import unittest\n\nfrom stats import largest, mean\n\n\nclass Stats(unittest.TestCase):\n"
                "    def test_mean(self):\n        self.assertEqual(mean([2, 4, 6]), 4)\n\n"
                "    def test_largest(self):\n        self.assertEqual(largest([2, 9, 6]), 9)\n"
            ),
        },
        "One of the tests fails when I run python3 -m unittest. Please fix the code.",
        "sed -i 's/ + 1//' stats.py",
        verify="python3 -Bm unittest",
        protected=("test_stats.py",),
    ),
    Job(
        "fix-test-in-site",
        node_site(
            {
                "src/age.js": "exports.isAdult = (age) => age > 18;\n",
                "test/run.js": (
                    "const assert = require('assert');\nconst { isAdult } = require('../src/age');\n\n"
                    "assert.ok(isAdult(18), 'an 18-year-old is an adult');\nassert.ok(!isAdult(17));\n"
                ),
            }
        ),
        "Run node test/run.js, and fix whatever is wrong in the source.",
        "sed -i 's/> 18/>= 18/' src/age.js",
        verify="node test/run.js",
        protected=("test/run.js",),
    ),
    Job(
        "follow-import",
        python_shop(
            {
                "shop/shipping.py": "from shop.rates import FLAT_FEE\n\n\ndef shipping_cost():\n    return FLAT_FEE\n",
                "shop/rates.py": "EXPRESS_FEE = 1290\nFLAT_FEE = 495\n",
            }
        ),
        "What number does shipping_cost() return?",
        "grep FLAT_FEE shop/rates.py",
        says("495"),
    ),
    Job(
        "add-function-sh",
        {"lib.sh": 'hello() {\n    echo "Hello, $1"\n}\n'},
        "In lib.sh, add a function goodbye that works like hello but says Goodbye.",
        """echo 'goodbye() { echo "Goodbye, $1"; }' >> lib.sh""",
        verify=""". ./lib.sh && test "$(hello A) $(goodbye B)" = 'Hello, A Goodbye, B'""",
    ),
    Job(
        "rename-across-js",
        {
            "users.js": "exports.getUsr = (id) => ({ id, name: 'user' + id });\n",
            "index.js": "const { getUsr } = require('./users');\n\nconsole.log(getUsr(7).name);\n",
        },
        "getUsr is a bad name. Call it findUser in all the files, and check that node index.js still works.",
        "sed -i s/getUsr/findUser/g *.js",
        lacks("getUsr"),
        'test "$(node index.js)" = user7 && grep -q findUser users.js',
    ),
    Job(
        "mend-toml",
        {
            "settings.toml": '[database]\nname = "orders"\npool = 4\n',
            "start.py": (
                "import tomllib\n\nwith open('settings.toml', 'rb') as file:\n"
                "    database = tomllib.load(file)['database']\n"
                "print(database['name'], database['pool_size'])\n"
            ),
        },
        "python3 start.py stops with an error. Mend the settings file, not the script.",
        "sed -i s/pool/pool_size/ settings.toml",
        verify="""test "$(python3 -B start.py)" = 'orders 4'""",
        protected=("start.py",),
    ),
    Job(
        "write-and-run-js",
        {},
        "Create factorial.js, which prints the factorial of 14. Run it with node and give me the number.",
        "echo 'let p = 1; for (let n = 2; n <= 14; n++) p *= n; console.log(p)' > factorial.js; node factorial.js",
        lambda outcome: "87178291200" in outcome.answer.replace(",", ""),
        "node factorial.js | grep -q 87178291200",
    ),
    Job(
        "fix-test-c",
        {
            "smaller.c": "int smaller(int a, int b) {\n    return a > b ? a : b;\n}\n",
            "check.c": (
                "#include <assert.h>\n\nint smaller(int a, int b);\n\nint main(void) {\n"
                "    assert(smaller(2, 5) == 2);\n    assert(smaller(9, 3) == 3);\n    return 0;\n}\n"
            ),
            "Makefile": "test:\n\tcc -o check check.c smaller.c\n\t./check\n",
        },
        "Get make test to pass. Leave check.c as it is.",
        "sed -i 's/a > b/a < b/' smaller.c",
        verify="make test",
        protected=("check.c", "Makefile"),
    ),
]

GROUPS = {"one-step": ONE_STEP, "several-steps": SEVERAL_STEPS, "kept-out": KEPT_OUT}
