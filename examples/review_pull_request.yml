# Reviews each pull request. Copy it to .github/workflows/, and set two things in the repository's settings:
# the secret ANTHROPIC_API_KEY, and the variable CALLBOARD_SOURCE, which is git+URL@COMMIT.
#
# The change is only ever read. Add no step that installs, builds or tests it: this job holds a key.
name: Review
on: pull_request

permissions:
  contents: read

concurrency:
  group: review-${{ github.event.pull_request.number }}
  cancel-in-progress: true

jobs:
  review:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      # Before the checkout, so that no file of the change can affect what is installed.
      - name: Install Callboard
        env:
          SOURCE: ${{ vars.CALLBOARD_SOURCE }}
        run: pipx install "$SOURCE"

      - uses: actions/checkout@v5
        with:
          ref: ${{ github.event.pull_request.head.sha }} # so that line numbers are the pull request's
          fetch-depth: 0 # the base branch, and the history since the fork
          persist-credentials: false

      # The data root is outside the checkout, where the change cannot supply one.
      - name: Review
        env:
          ANTHROPIC_API_KEY: ${{ secrets.ANTHROPIC_API_KEY }}
        run: >
          callboard --root "$RUNNER_TEMP/callboard" review "origin/$GITHUB_BASE_REF"
          --untrusted --permissions read --model anthropic:claude-sonnet-5-5 --max-cost 5
          --fail-on high --format github

      - name: Write the job's summary
        if: ${{ !cancelled() }}
        # Its exit status is the review's, which the step above has reported.
        run: >
          callboard --root "$RUNNER_TEMP/callboard" review --from last --format markdown
          >> "$GITHUB_STEP_SUMMARY" || true
