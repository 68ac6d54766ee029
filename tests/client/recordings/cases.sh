# What record.py runs. A line of three hashes names each case. Those that end in -fails must fail.
### java-fails
cat > Shop.java <<'END'
public class Shop {
    static int port(int depth) { return depth > 0 ? port(depth - 1) : Integer.parseInt("eighty"); }
    static void start(int depth) {
        if (depth > 0) { start(depth - 1); return; }
        try { port(14); } catch (Exception e) { throw new IllegalStateException("Could not start the shop", e); }
    }
    public static void main(String[] words) { System.out.println("Starting"); start(18); }
}
END
javac Shop.java && java Shop
### npm-fails
echo '{"name": "shop", "version": "1.0.0", "scripts": {"build": "node build.js"}}' > package.json
echo 'for (let i = 0; i < 8; i++) console.log("bundled page", i); require("left-padder")' > build.js
npm run --no-update-notifier build
### ansible-fails
cat > site.yml <<'END'
- hosts: localhost
  gather_facts: false
  tasks:
    - {name: Prepare, debug: {msg: "{{ item }}"}, loop: [a, b, c, d]}
    - name: Migrate the database
      shell: |
        echo applying the migrations of the shop, of the warehouse, of the accounts and of the newsletter, in order
        echo "relation $(echo orders) is locked by another session" >&2; exit 3
END
ansible-playbook -i localhost, -c local -e ansible_python_interpreter="$(command -v python)" site.yml
### structlog-fails
python - <<'END'
import structlog
structlog.configure([structlog.processors.add_log_level, structlog.processors.JSONRenderer(sort_keys=True)])
log = structlog.get_logger().bind(agent="importer/2.4 " * 8, batch="0123456789abcdef" * 8, errors=0)
for n in range(3): log.info("imported", rows=n)
log.error("card declined for order 1234", attempt=3)
for n in range(12): log.info("closing", pool=n)
raise SystemExit(1)
END
### python-fails
cat > load.py <<'END'
import json
def read(text): return json.loads(text)
for n in range(15): print("loaded shard", n)
try: read("{'a': 1}")
except ValueError as error: raise RuntimeError("shard 15 is unreadable") from error
END
python load.py; code=$?; for n in $(seq 14); do echo "removing shard $n"; done; exit $code
### pytest-fails
cat > test_cart.py <<'END'
import pytest
def total(prices): return sum(prices[1:])
@pytest.mark.parametrize("n", range(20))
def test_error_is_handled(n): pass
def test_total(): assert total([3, 4]) == 7
def test_stock(): {}["apples"]
END
pytest -v -p no:cacheprovider
### make-fails
for n in 1 2 3 4 5 6; do echo "int f$n(void) { int unused; return 0; }" > part$n.c; done
echo 'int main(void) { return totl; }' > main.c
printf 'CFLAGS=-Wall -Werror=format\nall: part1.o main.o part2.o part3.o part4.o part5.o part6.o\n' > Makefile
make -k
### gxx-fails
printf '#include <algorithm>\n#include <list>\nint main() { std::list<int> l; std::sort(l.begin(), l.end()); }\n' > a.cc
g++ -c a.cc
### cargo-fails
cargo init -q --vcs none --name shop .
echo 'fn main() { let n: u32 = "three"; let v = vec![1]; v.pusj(n); let s: String = 5; }' > src/main.rs
cargo build --offline
### pip-fails
printf 'import setuptools\nraise SystemExit("pg_config executable not found")\n' > setup.py
pip install --disable-pip-version-check --no-index --no-build-isolation --use-pep517 --target out .
### tqdm
python -c '
import time, tqdm
for _ in tqdm.trange(20, desc="Downloading"): time.sleep(0.11)
for n in range(3): print("compiling part", n)'
### tqdm-nested
python -c '
import time, tqdm
for _ in tqdm.trange(4, desc="epochs"):
    for _ in tqdm.trange(7, desc="batches", leave=False): time.sleep(0.11)'
### tqdm-epochs
python -c '
import time, tqdm
for epoch in range(3):
    for _ in tqdm.trange(9, desc="train", postfix={"acc": "85%"}): time.sleep(0.11)
    print("Accuracy: 9800/10000 (98%)")'
### pytest
for n in a b c d; do printf 'import pytest\n@pytest.mark.parametrize("n", range(%s))\ndef test(n): pass\n' $([ $n = a ] && echo 31 || echo 23) > test_$n.py; done
pytest -p no:cacheprovider
### wget
wget --no-proxy $SITE/data.bin
### curl
curl --noproxy '*' -O $SITE/data.bin
### cmake
for n in 1 2 3 4; do echo "int f$n(void) { int unused; return 0; }" > part$n.c; done
printf 'cmake_minimum_required(VERSION 3.10)\nproject(shop C)\nadd_compile_options(-Wall)\nadd_library(shop part1.c part2.c part3.c part4.c)\n' > CMakeLists.txt
cmake -B build . && cmake --build build
### git
git init -q from; for n in $(seq 12); do echo $n > from/$n; done; git -C from add .
git -C from -c user.name=Ana -c user.email=ana@example.com commit -qm Start; git clone --progress --no-local from to
### maven-fails
echo '<project><modelVersion>4.0.0</modelVersion><groupId>shop</groupId><artifactId>shop</artifactId><version>1</version></project>' > pom.xml
mvn --offline -Dmaven.repo.local=repository -e compile
### ruby-fails
echo 'def price(n) = n.zero? ? nil.amount : [1].each { price(n - 1) }; puts "pricing"; price(9)' > shop.rb; ruby shop.rb
### node-test-fails
cat > cart.test.js <<'END'
const test = require("node:test"), assert = require("node:assert");
test("total", () => assert.strictEqual(3 + 3, 7));
for (let n = 0; n < 8; n++) test(`item ${n}`, () => {});
END
node --test
### cmake-fails
printf 'cmake_minimum_required(VERSION 3.10)\nproject(shop C CXX)\nfind_package(Frobnicate REQUIRED)\n' > CMakeLists.txt
cmake -B build .
### linker-fails
for n in $(seq 8); do echo "int f$n(void) { int unused; return 0; }" > part$n.c; done
echo 'int checkout(void); int main(void) { return checkout(); }' > main.c; gcc -Wall ./*.c
### rust-panic-fails
echo 'fn main() { let v = vec![1, 2]; for n in 0..9 { println!("order {n}") } println!("{}", v[v.len() + 3]); }' > shop.rs
rustc shop.rs && RUST_BACKTRACE=full ./shop
### rsync-fails
mkdir from; for n in $(seq 25); do echo $n > from/page$n; done; rsync -av from invoices to
### tar-fails
for n in $(seq 25); do echo $n > page$n; done; tar cvf all.tar page1 invoices page*
### sqlite-fails
(echo 'create table t (id unique); insert into t values (1), (1);'; for n in $(seq 25); do echo "select 'row $n';"; done) | sqlite3
### perl-fails
perl -e 'use Carp; sub ship { $_[0] ? ship($_[0] - 1) : confess "no courier serves Atlantis" } print "packing $_\n" for 1..9; ship(20)'
### unittest-fails
printf 'import unittest\nclass T(unittest.TestCase):\n    def test_a(self): self.assertEqual([1, 2, 3], [1, 2, 4])\n' > test_a.py
for n in $(seq 12); do echo "    def test_error_$n(self): pass" >> test_a.py; done; python -m unittest -v
### rsync
head -c 1500000 /dev/urandom > data.bin; rsync --bwlimit=400 --info=progress2 data.bin copy.bin; echo copied
### pv
head -c 400000 /dev/zero > data.bin; pv -f -i 0.2 -L 200k data.bin > copy.bin; echo copied
### ninja
printf 'rule make\n  command = sleep 0.1; touch $out\n' > build.ninja; for n in $(seq 8); do echo "build part$n: make" >> build.ninja; done; ninja -j1
### rich-nested
python -c '
import time, rich.progress
with rich.progress.Progress(auto_refresh=False) as bars:
    outer, inner = bars.add_task("files", total=4), bars.add_task("rows", total=3)
    for _ in range(4):
        bars.reset(inner)
        for _ in range(3): bars.update(inner, advance=1, refresh=True)
        bars.update(outer, advance=1, refresh=True)'
### pip
pip download --disable-pip-version-check --no-index --no-cache-dir --proxy '' $SITE/data-1.0-py3-none-any.whl
### curl-bar
curl --noproxy '*' -# -O $SITE/data.bin; echo saved
### df
for n in 1 2 3; do df --output=pcent,ipcent /; done
### task-group-fails
python - <<'END'
import asyncio
async def f(n):
    if n == 2: raise ValueError("order 2 has no address")
async def main():
    async with asyncio.TaskGroup() as g:
        for n in range(4): g.create_task(f(n))
asyncio.run(main())
END
### pydantic-fails
python -c '
import pydantic
class S(pydantic.BaseModel):
    port: int
    host: str
    db: str
    user: str
S(port="eighty")'
### terraform-fails
printf 'locals { a = var.regoin }\noutput "x" { value = local.a }\nvariable "region" { default = "a" }\n' > main.tf; CHECKPOINT_DISABLE=1 terraform plan
### bash-fails
set -eux; trap 'for n in 1 2 3 4 5 6; do echo bye $n; done' EXIT; for n in 1 2 3; do echo step $n; done; echo $RELEASE
### prove-fails
mkdir t; echo 'use Test::More; is(6,7,"total"); ok(1) for 1..5; done_testing' > t/a.t; for n in $(seq 9); do echo 'use Test::More; ok(1); done_testing' > t/b$n.t; done; prove
### unzip-fails
for n in $(seq 20); do seq 500 > f$n; done; python -m zipfile -c a.zip f*; printf XXXX | dd of=a.zip bs=1 seek=200 conv=notrunc status=none; unzip -d o a.zip
### yaml-fails
python -c 'import yaml; [print("x",n) for n in range(12)]; yaml.safe_load("a: 1\n b: [2\nc: 3")'
### jest-fails
echo '{}' > package.json; echo 'test("total",()=>{expect({a:3+3,b:1}).toEqual({a:7,b:1})}); for(let n=0;n<9;n++) test("ok"+n,()=>{})' > a.test.js; jest -i --no-cache --no-watchman
### lua-fails
lua -e 'for i=1,22 do print("row",i) end local t; print(t.x)'
### zstd
head -c 6000000 /dev/urandom | base64 > d; zstd -19 -B1M --progress d; echo next
### zstd-files
for n in 1 2 3; do seq 200000 > d$n; done; zstd -v -9 d1 d2 d3; gzip -v d1 d2 d3
