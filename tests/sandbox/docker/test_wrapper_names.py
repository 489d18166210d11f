"""A job's containers, networks, volumes and images answer to the names that it gave them."""

from tests.docker import uses_docker

pytestmark = uses_docker


def run_script(project, script, **keys):
    """`say` puts its arguments in the trace, and $N is the matrix's `n`."""
    project.write("script.sh", script)
    start = 'N=${{ matrix.n }}; say() { echo "$@" >> "$TRACE"; }; . ./script.sh'
    return project.run_steps(f"- uses: actions/checkout@v4\n- run: {start}", **keys)


def test_networks_answer_to_their_plain_names(project, docker):
    outcome = run_script(
        project,
        """
        docker network create --subnet 10.9.0.0/24 n; docker network create other
        docker run -d --name web busybox sh -c 'echo served > /tmp/index.html; httpd -f -h /tmp'
        docker network connect --ip 10.9.0.7 n web
        say $(docker run --rm --network name=n busybox wget -qO- web)
        docker run -d --name both --network name=other,alias=also busybox httpd -f -h /bin
        docker run --rm --network other busybox sh -c 'ping -c1 both && ping -c1 also'
        docker rm -f both
        say $(docker inspect -f '{{.NetworkSettings.Networks.n.IPAddress}}' web)
        say $(docker inspect -f '{{(index .NetworkSettings.Networks "n").IPAddress}}' web)
        printf 'FROM busybox\\nRUN wget -qO- web' | docker build --network n -t on-n -; docker rmi on-n
        say $(docker ps -f network=n --format '{{.Names}}') $(docker inspect -f '{{.Name}}' n)
        say $(docker network ls -f 'name=^n$' --format '{{.Name}}')
        """,
    )
    assert outcome.trace == ["served", "10.9.0.7", "10.9.0.7", "web n", "n"]


def test_containers_are_filtered_and_shown_by_their_plain_names(project, docker):
    outcome = run_script(
        project,
        """
        for name in web busybox; do docker run -d --name $name busybox sleep 900; done
        names() { say "[$(docker ps --format '{{.Names}}' "$@" | xargs)]"; }
        names -f before=busybox; names -f 'name=[-0-9]'; names -f 'name=^(web|x)$'; names -f name=^/web$
        names -f id=$(docker ps -qf name=web)
        say $(docker inspect --type image -f '{{.Os}}' busybox) $(docker inspect -f '{{.Name}}' busybox)
        say $(docker stats --no-stream --format '{{.Name}}' web)
        docker stats web | head -1
        say $(docker stop -t0 web) $(docker start web) $(docker rm -f web busybox)
        """,
    )
    assert outcome.trace == [
        *("[web]", "[]", "[web]", "[web]", "[web]"),
        *("linux /busybox", "web", "web web web busybox"),
    ]


def test_a_service_is_reached_by_the_name_in_its_options(project, docker):
    project.run_steps(
        "- run: ping -c1 pg; ping -c1 db",
        container="busybox",
        services="{db: {image: busybox, command: sleep 900, options: --name pg}}",
    )


def test_volumes_made_by_a_mount_are_the_jobs_and_the_users_are_kept(project, docker):
    docker("volume", "create", "theirs")
    outcome = run_script(
        project,
        """
        docker run --rm -v one:/1 --mount src=two,dst=/2,volume-label=a=b -v theirs:/3 busybox true
        say $(docker volume ls -q); say $(docker volume ls -qf label=a=b) $(docker volume rm one)
        """,
        services="{s: {image: busybox, command: sleep 900, volumes: ['of-service:/v']}}",
    )
    assert outcome.trace == ["of-service one two", "two one"]
    assert "the volume theirs was here before" in outcome.out.partition("\n\n")[2]
    assert docker.leftovers() == ["theirs"]
    docker("volume", "rm", "theirs")


def test_two_jobs_that_mount_one_name_get_a_volume_each(project, docker):
    outcome = run_script(
        project,
        """
        docker run --rm -v data:/d busybox touch /d/$N
        touch "$TRACE.$N"; until [ -e "$TRACE.1" -a -e "$TRACE.2" ]; do sleep 0.05; done
        say $(docker run --rm -v data:/d busybox ls /d) $(docker volume ls -q)
        """,
        strategy="{matrix: {n: [1, 2]}}",
    )
    assert sorted(outcome.trace) == ["1 data", "2 data"]


def test_a_moved_tag_is_reported_and_own_images_go_by_id(project, docker):
    docker("tag", "busybox", "users:1")
    before = docker("images", "-q", "busybox")
    outcome = run_script(
        project,
        """
        image() { printf 'FROM busybox\\nENV V=%s' $1; }
        image 1 | docker build -t own -; docker rmi $(docker images -q own); say "[$(docker images -q own)]"
        id=$(image 2 | docker build -q -); docker rmi $id; docker image inspect $id || say gone
        docker tag busybox also; docker rmi -f $(docker images -q also); docker rmi also
        image 3 | docker build -t users:1 -; docker rmi $(docker images -q users:1)
        """,
    )
    assert outcome.trace == ["[]", "gone"] and docker("images", "-q", "busybox") == before
    assert f"`docker tag {before} users:1` puts it back" in outcome.out.partition("\n\n")[2]
    docker("rmi", "users:1")


def test_mounts_of_the_system_get_no_advice_to_share_them(project, docker):
    project.use_sandbox()
    mounts = "-v /dev/null:/n -v /etc/passwd:/p:ro -v /dev/shm:/dev/shm"
    outcome = project.run_steps(f"- run: docker run --rm {mounts} busybox true")
    summary = outcome.out.partition("\n\n")[2]
    assert summary.count("a container mounts") == 1 and "share =" not in summary
